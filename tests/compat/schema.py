"""A protobuf schema as lines of text, which is how a release's names.txt has it.

    pb.Entry                                 a message
    pb.Entry.mode = 5 required uint32        a field, then maybe: packed, in ONEOF, default VALUE
    pb.Condition.GOOD = 0                    a value of an enum

Names in a schema may change between releases. Numbers and types may not, so two schemas are matched
by those, starting from the messages that are stored or that clients speak.
"""

import collections
import functools
import hashlib
import itertools
import re
from typing import NamedTuple

from google.protobuf import descriptor_pb2, message_factory, text_format
from google.protobuf.descriptor_pb2 import FieldDescriptorProto
from harness import SOURCE, scratch_directory, succeed
from records import CHECKSUM_BYTES, with_checksum

# Of number 1000, which no message has. In a frame of its own it is a new kind of message.
UNKNOWN_FIELD = b"\xc2\x3e\x05later"
# Each kind of stored record: the files or catalog keys that hold it, and the types of its fields
# 2 to 4, by which its message is found in any schema. Field 1 is the format.
RECORDS = {
    "manifest": (r"\.manifest$", "uint32 string message"),
    "index": (r"^marks/.*/", "fixed64 message message"),
    "node": (r"^cluster/nodes/", "fixed64 string string"),
    "job": (r"^jobs/.*/job$", "uint32 string uint64"),
    "commit": (r"^jobs/.*/series/", "message uint64 enum"),
}
FRAMES = {"request": "pb.Request", "reply": "pb.Reply"}
LINE = re.compile(
    r"(pb\.[\w.]+)\.(\w+) = (-?\d+)(?: (\w+) (\S+)( packed)?(?: in (\w+))?(?: default (.+))?)?"
)

_packages = (f"schema{number}" for number in itertools.count())


class Field(NamedTuple):
    owner: str
    name: str
    number: int
    label: str
    type: str
    packed: bool
    oneof: str | None
    default: str | None

    def __str__(self):
        return f"{self.owner}.{self.name} = {self.number}"


def record_kind(name):
    """Of the file or the catalog's key of that name, or None if it holds no record."""
    return next((kind for kind, (names, _) in RECORDS.items() if re.search(names, name)), None)


def to_text(message):
    return text_format.MessageToString(message, as_one_line=True, as_utf8=True)


def seal(message):
    return with_checksum(message.SerializeToString())


class Schema:
    """A `kind` is a key of RECORDS or of FRAMES."""

    def __init__(self, lines):
        self.messages = {line: {} for line in lines if re.fullmatch(r"pb\.[\w.]+", line)}
        self.enums = collections.defaultdict(dict)
        for match in filter(None, map(LINE.fullmatch, lines)):
            owner, name, number, label, type_name, packed, *rest = match.groups()
            if label:
                field = Field(owner, name, int(number), label, type_name, bool(packed), *rest)
                self.messages[owner][field.number] = field
            else:
                self.enums[owner][int(number)] = name
        self.roots = FRAMES | {kind: self._find_record(kind) for kind in RECORDS}
        # protobuf has one namespace for the whole process.
        self.package = next(_packages)

    def _find_record(self, kind):
        def is_it(fields):
            types = [self.type_of(fields[number]) for number in (2, 3, 4) if number in fields]
            return " ".join(types) == RECORDS[kind][1] and fields[1].name == "format"

        found = [name for name, fields in self.messages.items() if 1 in fields and is_it(fields)]
        assert len(found) == 1, f"one message must begin as a {kind} record does, not {found}"
        return found[0]

    def type_of(self, field):
        """Without the name of a message or an enum."""
        if field.type in self.messages:
            return "message"
        return "enum" if field.type in self.enums else field.type

    def encoding_of(self, field):
        return field.label, self.type_of(field), field.packed, field.default

    def alternatives_to(self, field):
        """The numbers of its oneof, or just its own."""
        fields = self.messages[field.owner].values()
        return {at.number for at in fields if field.oneof and at.oneof == field.oneof} or {
            field.number
        }

    def full_name(self, name):
        return self.package + name.removeprefix("pb")

    def _describe_field(self, field, oneofs):
        return FieldDescriptorProto(
            name=field.name,
            number=field.number,
            label=f"LABEL_{field.label.upper()}",
            type=f"TYPE_{self.type_of(field).upper()}",
            type_name=f".{self.full_name(field.type)}" if "." in field.type else None,
            oneof_index=oneofs.index(field.oneof) if field.oneof else None,
            options={"packed": True} if field.packed else None,
        )

    @functools.cached_property
    def _classes(self):
        file = descriptor_pb2.FileDescriptorProto(name=self.package, package=self.package)
        scopes = {"pb": file}
        for name, fields in self.messages.items():
            scopes[name] = message = file.message_type.add(name=name.removeprefix("pb."))
            oneofs = sorted({field.oneof for field in fields.values()} - {None})
            for oneof in oneofs:
                message.oneof_decl.add(name=oneof)
            # The members of a oneof must be declared together.
            for field in sorted(fields.values(), key=lambda at: (at.oneof or "", at.number)):
                message.field.append(self._describe_field(field, oneofs))
        for name, values in self.enums.items():
            scope, _, short_name = name.rpartition(".")
            enum = scopes[scope].enum_type.add(name=short_name)
            for number in sorted(values):
                enum.value.add(name=values[number], number=number)
        return message_factory.GetMessages([file])

    def from_bytes(self, kind, data):
        return self._classes[self.full_name(self.roots[kind])].FromString(data)

    def from_text(self, kind, text):
        return text_format.Parse(text, self._classes[self.full_name(self.roots[kind])]())

    def unseal(self, name, sealed):
        message = self.from_bytes(record_kind(name), sealed[:-CHECKSUM_BYTES])
        assert seal(message) == sealed, f"{name} is not what its message encodes to"
        return message

    def digest(self, names):
        """Of the numbers and types of these messages and of all that they contain."""

        @functools.cache
        def digest_of(name):
            if name in self.messages:
                shape = [
                    (
                        number,
                        self.encoding_of(at),
                        min(self.alternatives_to(at)),
                        digest_of(at.type),
                    )
                    for number, at in sorted(self.messages[name].items())
                ]
            else:
                shape = sorted(self.enums[name]) if name in self.enums else name
            return hashlib.sha256(repr(shape).encode()).hexdigest()

        return hashlib.sha256(" ".join(sorted(map(digest_of, names))).encode()).hexdigest()[:16]


def matching_messages(old, new):
    """Gives the names of each two messages that have the same place in two schemas."""
    pairs = [(old.roots[kind], new.roots[kind]) for kind in old.roots]
    for before, after in pairs:
        for number, field in old.messages[before].items():
            other = new.messages[after].get(number)
            pair = field.type, other and other.type
            if field.type in old.messages and pair[1] in new.messages and pair not in pairs:
                pairs.append(pair)
    return pairs


def matching_fields(old, new):
    """Gives each field of the old schema, with the one of its number in the new, or None."""
    for before, after in matching_messages(old, new):
        for number, field in old.messages[before].items():
            yield field, new.messages[after].get(number)


def renumbered(old, new):
    """Both give names by number. A swap of two that have one type shows only in their names."""
    numbers = {name: number for number, name in new.items()}
    return [name for number, name in old.items() if numbers.get(name, number) != number]


def incompatibilities(old, new):
    for before, after in matching_messages(old, new):
        fields = old.messages[before], new.messages[after]
        names = ({number: field.name for number, field in side.items()} for side in fields)
        yield from (f"{before}.{name} has another number" for name in renumbered(*names))
        for number, field in fields[1].items():
            if field.label == "required" and number not in fields[0]:
                yield f"{field} is new, and required"
    for field, other in matching_fields(old, new):
        if not other:
            yield f"{field} is gone"
        elif old.encoding_of(field) != new.encoding_of(other):
            yield f"{field} has another type"
        elif old.alternatives_to(field) != new.alternatives_to(other) & {
            *old.messages[field.owner]
        }:
            yield f"{field} has entered or left a oneof"
        elif field.type in old.enums:
            before, after = old.enums[field.type], new.enums[other.type]
            yield from (f"{field.type}.{before[at]} is gone" for at in before.keys() - after.keys())
            yield from (f"{field.type}.{at} has another number" for at in renumbered(before, after))


@functools.cache
def compile_protos():
    with scratch_directory() as scratch:
        output = f"--descriptor_set_out={scratch}/set"
        succeed("protoc", f"-I{SOURCE}", output, *sorted(SOURCE.glob("proto/*.proto")))
        return descriptor_pb2.FileDescriptorSet.FromString((scratch / "set").read_bytes()).file


def enum_lines(scope, enums):
    for enum in enums:
        yield from (f"{scope}.{enum.name}.{value.name} = {value.number}" for value in enum.value)


def message_lines(message):
    name = f"pb.{message.name}"
    assert not message.nested_type, f"{name} has a message within it, which no line can describe"
    yield name
    yield from enum_lines(name, message.enum_type)
    for field in message.field:
        label = FieldDescriptorProto.Label.Name(field.label).removeprefix("LABEL_").lower()
        scalar = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
        words = [label, field.type_name.removeprefix(".") or scalar]
        words += ["packed"] if field.options.packed else []
        if field.HasField("oneof_index"):
            words += ["in", message.oneof_decl[field.oneof_index].name]
        words += ["default", field.default_value] if field.HasField("default_value") else []
        yield f"{name}.{field.name} = {field.number} {' '.join(words)}"


def current_lines():
    """Those of proto/."""
    lines = []
    for file in compile_protos():
        lines += enum_lines("pb", file.enum_type)
        for message in file.message_type:
            lines += message_lines(message)
    return lines
