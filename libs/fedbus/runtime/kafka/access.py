"""Who may do what at the broker. Anything without an ACL is denied."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

from kafka import admin, errors
from kafka.protocol.admin import AlterClientQuotasRequest

from fedbus.runtime.certificates import Authority, principal
from fedbus.runtime.home import Home
from fedbus.runtime.kafka import wire
from fedbus.runtime.service import Service
from fedbus.runtime.settings import DAY, Settings
from fedbus_schemas.events import EVENT_TYPES
from fedbus_schemas.topics import Role, Topic

VERDICT_PARTITIONS = 8
# A member's topic is only the way in. Its updates are kept in the blob store.
_UPDATE_DAYS = 30

_Operation = admin.ACLOperation


class Broker:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._home = settings, Home(settings.home)

    def create_topics(self) -> None:
        # Shorter than the inbox remembers, so that reading a topic again repeats nothing.
        keep = int(self._settings.keep_days * DAY * 1000 * 0.99)
        with self._admin() as client:
            for topic in sorted(set(Topic) - {Topic.UPDATES}):
                configs = {"retention.ms": -1 if topic is Topic.AUDIT else keep}
                partitions = VERDICT_PARTITIONS if topic is Topic.VERDICTS else 1
                self._create(client, str(topic), partitions, configs)

    def allow_service(self, service: Service) -> None:
        role = service.role
        writes = {kind.topic for kind in EVENT_TYPES.values() if kind.sender in (role, None)}
        if role in (Role.ADMISSION, Role.AGGREGATION):
            writes.add(Topic.MODELS)
        if role is Role.GATEWAY:  # It carries what outsiders signed.
            writes |= {Topic.COMMANDS, Topic.ENROLMENTS, Topic.UPDATES}
        rules = [
            *((_Operation.READ, _topic(topic)) for topic in {*service.topics, Topic.AUDIT}),
            *((_Operation.WRITE, _topic(topic)) for topic in writes),
            (_Operation.READ, _resource("GROUP", role, prefix=True)),
        ]
        if role is Role.ADMISSION:
            cluster = _resource("CLUSTER", "kafka-cluster")
            rules += [(_Operation.ALTER, cluster), (_Operation.ALTER_CONFIGS, cluster)]
            rules += [(_Operation.CREATE, _topic(Topic.UPDATES))]
        with self._admin() as client:
            _allow(client, role, rules)

    def grant(self, member: str, key: str, *, auditor: bool) -> str:
        name, own = principal(member, key), f"{Topic.UPDATES}.{member}"
        reads = [Topic.AUDIT] if auditor else [Topic.ROUNDS, Topic.MODELS, Topic.AUDIT]
        rules = [(_Operation.READ, _topic(topic)) for topic in reads]
        with self._admin() as client:
            self._limit(client, name)
            if not auditor:
                days = min(_UPDATE_DAYS, self._settings.keep_days * 0.99)
                # Whatever the producer does, verification is never sent a codec or a bomb.
                configs = {
                    "retention.ms": int(days * DAY * 1000),
                    "compression.type": "uncompressed",
                }
                self._create(client, own, 1, configs)
                rules.append((_Operation.WRITE, _resource("TOPIC", own)))
            _allow(client, name, rules)
        return Authority(self._home.folder / "authority.pem").for_member(member, key)

    def withdraw(self, member: str, key: str) -> None:
        """Kafka cannot revoke a certificate, but it checks the ACLs on every request."""
        anything = admin.ResourcePatternFilter(
            admin.ResourceType.ANY, None, admin.ACLResourcePatternType.ANY
        )
        user = f"User:{principal(member, key)}"
        everything = admin.ACLFilter(
            user, None, _Operation.ANY, admin.ACLPermissionType.ANY, anything
        )
        with self._admin() as client:
            ((_, _, error),) = client.delete_acls([everything])
            if error is not errors.NoError:
                raise error()

    def _create(
        self,
        client: admin.KafkaAdminClient,
        topic: str,
        partitions: int,
        configs: Mapping[str, object],
    ) -> None:
        copies = self._settings.replication
        configs = dict(configs) | {
            "flush.messages": 1,  # Or one broker could lose an acknowledged event in a power cut.
            "max.message.bytes": wire.MAX_EVENT_BYTES // (4 if "." in topic else 1),
            "min.insync.replicas": copies // 2 + 1,
            "message.timestamp.type": "LogAppendTime",
        }
        options = {"num_partitions": partitions, "replication_factor": copies}
        with suppress(errors.TopicAlreadyExistsError):
            client.create_topics(
                {topic: options | {"configs": {k: str(v) for k, v in configs.items()}}}
            )

    def _limit(self, client: admin.KafkaAdminClient, user: str) -> None:
        entry, rate = AlterClientQuotasRequest.EntryData, float(self._settings.member_byte_rate)
        quota = entry(
            entity=[entry.EntityData(entity_type="user", entity_name=user)],
            ops=[entry.OpData(key="producer_byte_rate", value=rate, remove=False)],
        )
        # The client has the request, but no method for it.
        request = AlterClientQuotasRequest(entries=[quota], validate_only=False)
        (result,) = client._manager.run(client._manager.send, request).entries
        if result.error_code:
            raise errors.for_code(result.error_code)(result.error_message)

    @contextmanager
    def _admin(self) -> Iterator[admin.KafkaAdminClient]:
        connection = wire.connection(self._settings.kafka, self._home.tls())
        try:
            with admin.KafkaAdminClient(**connection, bootstrap_timeout_ms=5000) as client:
                yield client
        except errors.KafkaError as error:
            raise ConnectionError(f"the broker did not take the change: {error!r}") from error


def _resource(kind: str, name: str, *, prefix: bool = False) -> admin.ResourcePattern:
    match = admin.ACLResourcePatternType["PREFIXED" if prefix else "LITERAL"]
    return admin.ResourcePattern(admin.ResourceType[kind], str(name), match)


def _topic(topic: Topic) -> admin.ResourcePattern:
    family = topic is Topic.UPDATES
    return _resource("TOPIC", f"{topic}." if family else topic, prefix=family)


def _allow(
    client: admin.KafkaAdminClient,
    user: str,
    rules: Iterable[tuple[admin.ACLOperation, admin.ResourcePattern]],
) -> None:
    allow = admin.ACLPermissionType.ALLOW
    acls = [admin.ACL(f"User:{user}", "*", operation, allow, on) for operation, on in rules]
    for _, error in client.create_acls(acls)["failed"]:
        raise error
