"""Signing in, live pages, the list of jobs, and running the queue from the console."""

import re
from contextlib import closing

import pytest
from playwright.sync_api import expect

from ackline import WholeGroup
from ackline.web.access import COOKIE, Access
from tests.ackline.web.console.browsing import button, follow, row, status, tab_to
from tests.ackline.web.site import Site, unique
from tests.support.service import until

pytestmark = pytest.mark.slow


def later(jobs, count=1, **options):
    return jobs.submit_many("act", [{}] * count, delay=3600, **options)


def enter_token(page, site):
    page.get_by_label("Token").fill(site.token)
    button(page, "Sign in").click()


def test_signing_out_ends_a_copy_of_the_cookie_on_every_server_and_no_other_session(page, site):
    [cookie], other = page.context.cookies(), Access(site.token).sign_in(site.token)
    with closing(Site(site.service)) as second, site.stranger() as first, second.stranger() as elsewhere:

        def answers(session):
            headers = {"Cookie": f"{COOKIE}={session}"}
            return [client.get("/v1/jobs", headers=headers).status_code for client in (first, elsewhere)]

        assert answers(cookie["value"]) == [200, 200]
        page.goto("/")
        button(page, "Sign out").click()
        expect(page).to_have_url("/sign-in")
        assert (answers(cookie["value"]), answers(other)) == ([401, 401], [200, 200])
        assert (
            first.post("/sign-in", data={"token": cookie["value"]}, headers={"Origin": site.url}).status_code
            == 401
        )


def test_a_link_signs_in_again_after_signing_out(page, site):
    link = f"/sign-in#{Access(site.token).new_ticket()}"  # `ackline dev` prints it so.
    for _ in range(2):
        page.goto("about:blank")
        page.goto(link, wait_until="commit")
        expect(page.locator("h1")).to_have_text("Overview")
        button(page, "Sign out").click()
        expect(page).to_have_url("/sign-in")


def test_a_form_sent_after_the_session_ended_leads_back_to_its_page_with_word_of_it(page, site, jobs):
    [job] = later(jobs)
    page.goto(f"/jobs/{job.id}")
    page.context.clear_cookies()
    expect(page.locator("#stale")).to_contain_text("your session has ended")
    button(page, "Cancel").click()
    enter_token(page, site)
    expect(page).to_have_url(f"/jobs/{job.id}")
    expect(page.locator("#notice")).to_have_text("Nothing was done: your session had ended.")
    expect(status(page)).to_have_text("queued")


def test_signing_in_keeps_the_filters(page, site):
    page.context.clear_cookies()
    page.goto("/jobs?status=failed&owner=A%26B+%C3%A9")
    enter_token(page, site)
    expect(page.get_by_label("Owner")).to_have_value("A&B é")
    expect(page.get_by_label("Status")).to_have_value("failed")


def test_pages_follow_a_job_by_themselves_and_cancel_it(page, jobs):
    page.goto("/")
    expect(row(page.locator("#workers"), "of 2")).to_be_visible()
    job = jobs.submit("act", {"gate": unique(), "progress": [0.5, "halfway there"]})
    expect(row(page, job.id)).to_contain_text("running")
    expect(page.locator("#running")).to_have_text("1")
    follow(page, job.id)
    expect(page.get_by_text("halfway there", exact=True)).to_be_visible()
    button(page, "Cancel").click()
    expect(status(page)).to_have_text("cancelled")


def test_keyboard_focus_and_typed_text_outlast_a_refresh_and_do_not_stop_it(page, jobs):
    [first] = later(jobs, owner=(owner := unique()))
    page.goto(f"/jobs?owner={owner}")
    page.get_by_label("Group").fill("half typed")
    tab_to(page, page.get_by_role("link", name=first.id))
    later(jobs, owner=owner)
    expect(page.locator("#count")).to_have_text("2 jobs")
    expect(page.get_by_role("link", name=first.id)).to_be_focused()
    expect(page.get_by_label("Group")).to_have_value("half typed")


def test_a_page_says_that_selected_text_holds_it_up(page, jobs):
    later(jobs, owner=(owner := unique()))
    page.goto(f"/jobs?owner={owner}")
    page.locator("#count").select_text()
    later(jobs, owner=owner)
    expect(page.locator("#stale")).to_contain_text("updates are paused while you select text")
    assert page.evaluate("getSelection().toString()") == "1 job"
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.locator("#count")).to_have_text("2 jobs")
    expect(page.locator("#stale")).to_be_hidden()


def test_a_stray_space_in_a_filter_is_dropped_unless_an_owner_has_it(page, jobs):
    [plain], [spaced] = later(jobs, owner="Alice"), later(jobs, owner="Bob ")
    page.goto("/jobs")
    for typed, job in (("Alice ", plain), ("Bob ", spaced)):
        page.get_by_label("Owner").fill(typed)
        with page.expect_navigation():
            button(page, "Filter").click()
        expect(page.locator("td .id")).to_have_text([job.id])
    page.goto("/jobs?owner=alice")
    expect(page.locator(".empty")).to_contain_text("No job matches these filters")


def test_the_list_has_a_count_and_pages_both_ways(plain_page, jobs):
    page, group = plain_page, unique()
    ids = [job.id for job in later(jobs, 120, group=group)]
    page.goto(f"/jobs?group={group}")
    expect(page.locator("#count")).to_have_text("120 jobs")
    pages = [page.locator("td .id").all_inner_texts()]
    for _ in range(2):
        follow(page, "Older jobs")
        pages.append(page.locator("td .id").all_inner_texts())
    assert sorted(id for one in pages for id in one) == sorted(ids)
    expect(page.locator(".pager a")).to_have_text(["Newer jobs"])
    for earlier in (pages[1], pages[0]):
        follow(page, "Newer jobs")
        assert page.locator("td .id").all_inner_texts() == earlier
    expect(page.locator(".pager a")).to_have_text(["Older jobs"])


def test_long_owners_and_file_names_are_shown_whole_and_so_is_all_on_a_phone(page, jobs):
    owner, name = "word " * 37 + "last", f"{'a' * 50}-middle-{'z' * 50}.edf"
    long = jobs.submit("act", {"key": name}, owner=owner, group="widths", delay=3600)
    [short] = later(jobs, owner="Alice", group="widths")
    page.goto("/jobs?group=widths")
    expect(row(page, long.id)).to_contain_text(name)
    assert row(page, short.id).bounding_box()["height"] < 70
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 740})
        assert page.get_by_role("link", name=owner).evaluate("(one) => one.scrollWidth <= one.clientWidth")
    for text in (short.id, "Alice", "widths", "act"):
        shown = row(page, short.id).get_by_text(text, exact=True)
        expect(shown).to_be_visible()
        assert shown.evaluate(
            "(one) => one.scrollWidth <= one.clientWidth && one.getBoundingClientRect().right < 360"
        )


def test_a_job_is_found_by_its_id_or_the_start_of_it(page, jobs):
    one, other = later(jobs, 2)
    page.goto("/jobs")

    def find(text):
        page.get_by_label("A job's id").fill(text)
        with page.expect_navigation():
            page.keyboard.press("Enter")

    find("%")
    expect(page.locator(".empty")).to_contain_text("No job's id starts with “%”")
    find(next(one.id[:length] for length in range(31, 0, -1) if other.id.startswith(one.id[:length])))
    expect(row(page, one.id).or_(row(page, other.id))).to_have_count(2)
    find(f" {one.id.upper()} ")
    expect(page).to_have_url(f"/jobs/{one.id}")


def test_cancelling_all_asks_with_the_count_and_spares_jobs_that_came_since(page, site, jobs):
    owner = unique()
    ended = site.service.finish(jobs.submit("act", owner=owner))
    counted, others = later(jobs, 3, owner=owner), later(jobs)
    page.goto(f"/jobs?owner={owner}")
    follow(page, "Cancel all that match")
    expect(page.locator("h1")).to_have_text("Cancel 3 jobs?")
    others += later(jobs, owner=owner)
    button(page, "Cancel 3 jobs").click()
    expect(page.locator("#notice")).to_have_text("Cancelled 3 jobs.")
    statuses = [jobs.get(job.id).status for job in (*counted, *others, ended)]
    assert statuses == ["cancelled"] * 3 + ["queued"] * 2 + ["success"]
    assert page.goto("/cancel").status == 422


def test_a_type_is_paused_and_resumed_by_keyboard_and_its_owners_are_ranked(page, site, jobs):
    page.goto("/")
    tab_to(page, page.locator("#pause-one_at_a_time"))
    page.keyboard.press("Enter")
    expect(page.locator("#notice")).to_contain_text("Paused one_at_a_time")
    [few] = jobs.submit_many("one_at_a_time", [{}], owner="few")
    jobs.submit_many("one_at_a_time", [{}] * 3, owner="many")
    expect(page.locator("#owners td")).to_have_text(["many", "3", "few", "1"])
    expect(row(page.locator("#backlog"), "one_at_a_time")).to_contain_text("paused")
    page.goto(f"/jobs/{few.id}")
    expect(page.locator("#state")).to_contain_text("The type one_at_a_time is paused")
    page.goto("/")
    button(page, "Resume").click()
    assert site.service.finish(few).status == "success"


def test_the_overview_charts_each_type_over_the_last_hour_and_day(page, site, jobs):
    jobs.submit_many("fragile", [{}, {}, {"fail_until": "never"}])
    site.service.db.run(
        "INSERT INTO ackline_activity VALUES (UTC_TIMESTAMP() - INTERVAL 5 HOUR, 'earlier', 700, 7, 700, 63000)"
    )
    page.goto("/")
    legend = page.locator("#activity li")
    expect(legend.filter(has_text="fragile")).to_contain_text("3 finished, 1 of them failed")
    expect(legend.filter(has_text="earlier")).to_have_count(0)
    follow(page, "Show the last day")
    expect(legend.first).to_have_text("earlier 700 finished, 7 of them failed; waited 1 min 30 s")
    for name, top in (("Jobs finished", "800"), ("Jobs failed", "8"), ("Waiting time", "100")):
        chart = page.get_by_role("img", name=name)
        expect(chart.locator("text[text-anchor=end]").last).to_have_text(top)
        assert chart.locator("path").first.get_attribute("d")


def test_a_job_says_why_it_waits_and_links_to_its_relatives(page, site, jobs):
    [first] = later(jobs)
    second = jobs.submit("parent", depends_on=[first.id], even_if_failed=True)
    page.goto(f"/jobs/{second.id}")
    expect(page.locator("#state")).to_contain_text("Waiting for 1 other job to end")
    follow(page, first.id)
    expect(page.locator("#state")).to_contain_text(re.compile(r"Waiting until 20.* UTC \(in (5\d min|1 h)"))
    jobs.cancel(first.id)
    child = site.service.finish(second).summary["child"]
    page.goto(f"/jobs/{second.id}")
    follow(page, child)
    follow(page, second.id)
    follow(page, "All follow-ups")
    expect(page.locator("td .id")).to_have_text([child])

    room = jobs.submit("act", depends_on=WholeGroup("absent", size=12))
    page.goto(f"/jobs/{room.id}")
    expect(page.locator("#needs")).to_contain_text("12 jobs of the group absent")


def test_schedules_show_their_last_and_next_run(page, site, jobs):
    schedule = jobs.schedule("nightly", "act", cron="0 3 29 2 *", tz="Europe/Berlin")
    page.goto("/schedules")
    expect(row(page, "nightly")).to_contain_text(
        re.compile(rf"never\s+{schedule.next_run_at:%Y-%m-%d %H:%M}")
    )
    site.service.db.run("UPDATE ackline_schedules SET next_run_at = UTC_TIMESTAMP()")
    last = until(lambda: jobs.schedules()[0].last_job_id)
    expect(row(page, "nightly").locator(".badge")).to_have_text("success")
    page.get_by_role("link", name="UTC").click()
    expect(page).to_have_url(f"/jobs/{last}")


def test_a_groups_page_follows_its_progress(page, site, jobs):
    gate, group = unique(), "class 7/b"
    first, _ = jobs.submit_many("act", [{}, {"gate": gate}], group=group)
    page.goto(f"/jobs/{site.service.finish(first).id}")
    follow(page, group)
    expect(page.locator("#progress h2")).to_have_text("1 of 2 jobs finished")
    site.service.open_gate(gate)
    expect(page.locator("#progress h2")).to_have_text("2 of 2 jobs finished")
