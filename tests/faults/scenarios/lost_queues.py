"""The broker loses queues, bindings or everything."""

from tests.support.service import until


def _backlog_with_a_worker_at_it(drill):
    drill.start()
    for _ in range(100):
        drill.submit(drill.ordinary() | {"gate": "go"})
    drill.service.jobs.close()  # every job has left the outbox: the broker holds the only message
    until(drill.service.starts)


def param_queue_deleted(drill):
    _backlog_with_a_worker_at_it(drill)
    drill.delete_queue(drill.service.topology.params("act"))
    drill.service.open_gate("go")


def param_queue_deleted_with_no_worker_there(drill):
    drill.start(workers=0)
    drill.submit_ordinary(30)
    drill.service.jobs.close()
    drill.delete_queue(drill.service.topology.params("act"))
    drill.submit_ordinary(30)
    drill.start(recorders=0)


def result_queue_deleted_with_results_in_it(drill):
    [worker] = drill.start(recorders=0)
    drill.submit_ordinary(50)
    drill.service.jobs.close()
    until(lambda: len(worker.events("job")) >= 50)
    drill.delete_queue(drill.service.topology.results)
    drill.submit_ordinary(10)
    drill.start(workers=0)


def result_binding_deleted(drill):
    _backlog_with_a_worker_at_it(drill)
    drill.delete_binding(drill.service.topology.results)
    drill.service.open_gate("go")


def delay_queue_deleted_with_cut_transfers_in_it(drill):
    drill.start(ACKLINE_RETRY_DELAYS="3600")
    for _ in range(20):
        drill.submit({"cut_until": "mended"})
    until(lambda: drill.service.ready_messages(drill.service.topology.delay(3600)) == 20)
    drill.service.open_gate("mended")
    drill.delete_queue(drill.service.topology.delay(3600))


def broker_data_folder_wiped(drill):
    _backlog_with_a_worker_at_it(drill)
    drill.wipe_broker()
    drill.service.open_gate("go")


def param_queue_purged_under_a_backlog(drill):
    _backlog_with_a_worker_at_it(drill)
    with drill.service.channel() as channel:
        channel.queue_purge(drill.service.topology.params("act"))
    drill.healed()
    drill.service.open_gate("go")
    drill.submit_ordinary(50)


def worker_acks_one_job_in_a_hundred_unrun(drill):
    drill.start(workers=0)
    drill.service.program = "tests.support.dropping_worker"
    drill.start(recorders=0)
    for _ in range(300):
        drill.submit()
    drill.healed()
