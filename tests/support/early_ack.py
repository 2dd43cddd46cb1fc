"""The `ackline` command with both acks moved to the front: what the ledger and the ack tests must catch."""

from ackline.cli import main
from ackline.consumer.recorder.results import ResultConsumer
from ackline.consumer.worker.execution import Execution
from ackline_core.amqp.connection import Delivery

ack, report_then_ack, on_delivery = Delivery.ack, Execution.report_then_ack, ResultConsumer.on_delivery


def ack_unless_acked(delivery):
    if delivery.tag in delivery.connection.unsettled:
        ack(delivery)


async def ack_then_report(self, *args):
    self._delivery.ack()
    await report_then_ack(self, *args)


def ack_then_commit(self, delivery):
    delivery.ack()
    on_delivery(self, delivery)


if __name__ == "__main__":
    Delivery.ack = ack_unless_acked
    Execution.report_then_ack, ResultConsumer.on_delivery = ack_then_report, ack_then_commit
    main()
