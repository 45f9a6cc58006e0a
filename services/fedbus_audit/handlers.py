import json

from fedbus.merkle.checkpoint import Checkpoint
from fedbus.merkle.tree import Tree
from fedbus.runtime.causality import causes, position
from fedbus.runtime.service import Context, Events, NotYet, Rejection, Service
from fedbus_audit.tables import head, metadata, streams
from fedbus_schemas import events
from fedbus_schemas.topics import Role, Topic

service = Service(Role.AUDIT, metadata, unhurried=set(Topic))
service.log_size = lambda sql: (head.get(sql, Topic.AUDIT) or (0, []))[0]


def append(ctx: Context, decision: events.Event) -> Events:
    if not decision.logged:
        return
    signed = ctx.signed
    if not position(signed):
        raise Rejection("it has no number in its stream")
    ((name, sequence),) = position(signed).items()
    needed = causes(signed)
    logged = {stream: streams.get(ctx.sql, stream) or 0 for stream in needed}
    if logged[name] >= sequence:
        raise Rejection(f"another decision is already number {sequence} of {name}")
    if any(logged[stream] < reached for stream, reached in needed.items()):
        raise NotYet("its causes are not logged")

    tree = _tree(ctx).append(signed.to_bytes())
    streams.put(ctx.sql, name, value=sequence)
    head.put(ctx.sql, Topic.AUDIT, value=(tree.size, [peak.hex() for peak in tree.peaks]))
    entry = events.LogEntry(
        version=1,
        index=tree.size - 1,
        event=json.loads(signed.payload),
        envelope=signed.envelope,
        root=tree.root.hex(),
        checkpoint=_checkpoint(ctx, tree) if decision.checkpointed else None,
    )
    yield events.EntryLogged(entry=entry)


for event_type in events.EVENT_TYPES.values():
    if event_type.is_decision:
        service.on(event_type)(append)


@service.on(events.ExportLog)
def note_export(ctx: Context, command: events.ExportLog) -> Events:
    yield events.LogExported(**command.model_dump())


@service.on(events.SealLog)
def seal(ctx: Context, command: events.SealLog) -> Events:
    note = _checkpoint(ctx, _tree(ctx), sealed=True)
    yield events.LogSealed(seal=events.LogSeal(version=1, seal=note))


def _tree(ctx: Context) -> Tree:
    size, peaks = head.get(ctx.sql, Topic.AUDIT) or (0, [])
    return Tree(size, tuple(map(bytes.fromhex, peaks)))


def _checkpoint(ctx: Context, tree: Tree, *, sealed: bool = False) -> str:
    return Checkpoint(tree.size, tree.root, sealed).sign(ctx.charter.name, ctx.key)
