"""What the console's tests do in a browser again and again."""

from ackline.web.access import COOKIE, Access

PATIENCE_MS = 60_000


def sign_in(context, site):
    context.set_default_timeout(PATIENCE_MS)
    context.add_cookies([{"name": COOKIE, "value": Access(site.token).sign_in(site.token), "url": site.url}])
    return context.new_page()


def status(page):
    return page.locator("h1 .badge")


def button(place, name):
    return place.get_by_role("button", name=name, exact=True)


def follow(page, name):
    """Click a link, and wait for the page that it leads to."""
    with page.expect_navigation():
        page.get_by_role("link", name=name).click()


def double_click(target):
    """Click twice within one task of the page, so that the second click cannot land on the next page."""
    target.evaluate("(target) => { target.click(); target.click(); }")


def row(page, text):
    return page.locator("tr", has_text=text)


def file(name, data):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": data}


def drop(page, *paths, on=".drop"):
    """Drop files or folders, as a file manager does. By default they fall on the first drop zone."""
    page.locator(on).first.scroll_into_view_if_needed()
    box = page.locator(on).first.bounding_box()
    data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
    devtools = page.context.new_cdp_session(page)
    for step in ("dragEnter", "dragOver", "drop"):
        devtools.send(
            "Input.dispatchDragEvent", {"type": step, "x": box["x"] + 9, "y": box["y"] + 9, "data": data}
        )


def sender(page, submit_button):
    """Return a function that sends a form as it stands now, and gives the text of the page that follows."""
    address, fields = submit_button.evaluate(
        "({form}) => [form.getAttribute('action'), Object.fromEntries(new FormData(form))]"
    )
    headers = {"Origin": page.evaluate("origin"), "Accept": "text/html", "Referer": page.url}
    return lambda: page.request.post(address, form=fields, headers=headers).text()


def tab_to(page, target):
    """Press Tab until the target has the focus, and return the number of presses."""
    for presses in range(100):
        if target.evaluate("(element) => element === document.activeElement"):
            return presses
        page.keyboard.press("Tab")
    raise AssertionError("Tab never reaches it")
