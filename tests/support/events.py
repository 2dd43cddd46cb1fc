"""Workers' events, by the name of their kind."""

from ackline_core.events import Failed, HandedBack, Held, Progressed, Queued, Retrying, Started, Succeeded

_KINDS = {
    kind.model_fields["kind"].default: kind
    for kind in (Queued, Started, Progressed, HandedBack, Held, Retrying, Succeeded, Failed)
}


def event_of(kind, **fields):
    return _KINDS[kind](**fields)
