"""Writes each fuzz target's first inputs to DIRECTORY/TARGET/, and any words to TARGET.dict."""

import json
import subprocess
import sys
from pathlib import Path

import foreign_seeds

SOURCE = Path(__file__).resolve().parents[2]


class Name(str):
    """The value of an enum, which has no quotes."""


def as_text(fields):
    """Protobuf's text format, for a dict in which a list is a repeated field."""
    words = []
    for name, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, dict):
                words.append(f"{name} {{ {as_text(value)} }}")
            else:
                words.append(f"{name}: {value if isinstance(value, Name) else json.dumps(value)}")
    return " ".join(words)


def encode(kind, **fields):
    command = ["protoc", f"-I{SOURCE}", f"--encode=pb.{kind}", "tests/fuzz/input.proto"]
    done = subprocess.run(command, input=as_text(fields).encode(), capture_output=True, check=False)
    # A missing field earns only a warning.
    assert not done.stderr, done.stderr.decode()
    return done.stdout


def zeros(names):
    return dict.fromkeys(names.split(), 0)


LARGEST = 2**63 - 1
JOB = {"job": "job"}
BACKUP = {"series": "backup"}
POLICY = {"keep": 2, "metric": ""} | zeros(
    "keep_best maximize keep_every_epochs keep_every_steps keep_every_ms set_aside_after "
    "every_epochs every_steps every_ms overhead keep_was_given"
)
BEST = POLICY | {"keep": 1, "keep_best": 1, "metric": "loss", "keep_every_epochs": 2}
LOSS = [{"name": "loss", "value": 0.5}]
CHECKPOINT = BACKUP | {"id": 1, "attempt": 1, "position": {"epoch": 0, "step": 3}}
CHECKPOINT |= {"metrics": LOSS, "world_size": 2, "created_ms": 0, "fingerprint": ""}
COMMIT = {"format": 1, "checkpoint": CHECKPOINT, "reason": "", "parts": "1"}
COMMIT |= zeros("bytes condition copies archival pruned pinned previous")
ANSWER = 40  # its field in Peer
RESUME = zeros("launch next_save must_restore restored_id")


def ask(client, **request):
    return [{"client": client, "request": request}]


def join(client, rank=0, world_size=1, **terms):
    usual = JOB | zeros("importing copies fresh") | {"fingerprint": "f", "launch_id": ""}
    usual |= {"rank": rank, "world_size": world_size, "timeout_ms": 10000}
    return ask(client, join=usual | terms)


def save(client, epoch, **contents):
    usual = BACKUP | zeros("ticket alone snapshot") | {"has_main_dir": 1, "has_shard_dir": 1}
    usual |= {"position": {"epoch": epoch}, "metrics": LOSS, "policy": POLICY}
    return ask(client, hand_over=usual | contents)


def snapshot(client, epoch):
    slot = {"index": 0, "main_bytes": 9, "shard_offset": 4096, "shard_bytes": 9}
    return ask(client, acquire_slot={"bytes": 8192}) + save(
        client, epoch, slot=slot, snapshot=1, has_main_dir=0, has_shard_dir=0
    )


def restore(client, choice=BACKUP):
    policy = BEST | {"set_aside_after": 2}
    return ask(client, restore={"names_shards": 0, "choice": choice, "policy": policy})


def read(client, choice=BACKUP):
    return ask(client, read={"selection": JOB, "choice": choice, "wait_ms": 500, "peek": 0})


def pause(ms):
    return [{"wait_ms": ms}]


def operate(*kinds, **selection):
    return [step for kind in kinds for step in ask(4, **{kind: JOB | selection})]


def both(action, *arguments):
    return action(0, *arguments) + action(1, *arguments)


def scripts():
    wait, gone = pause(400), [{"client": client, "hang_up": {}} for client in (0, 1)]
    pair = join(0, 0, 2) + join(1, 1, 2)
    saved = pair + both(save, 0)
    best = {"series": "best"}
    save_point = BACKUP | {"serial": 1, "check": 1, "stop": 0}
    promises = ask(0, promise={"poll_id": 0, "checks": 1}) + ask(
        1, promise={"poll_id": 0, "checks": 2}
    )

    alone = join(0) + save(0, 0) + snapshot(0, 1) + save(0, 2, policy=BEST, **best)
    alone += restore(0, best | {"best": {}}) + ask(0, check_fenced={}) + ask(0, delete_backup={})
    alone += ask(0, heartbeat={"calls": 1}) + ask(0, leave={}) + [{"frame": "?"}]
    yield {"steps": alone, "lone": 1}

    steps = saved + both(snapshot, 1) + gone + [{"damage": 2}] + pair + both(restore)
    steps += ask(1, open_shard={"id": 2, "rank": 0}) + ask(1, reject={"id": 2, "reason": "nan"})
    steps += both(restore) + ask(0, release={"id": 1}) + ask(0, delete_backup={})
    yield {"steps": steps + ask(1, delete_backup={})}

    steps = pair + ask(4, save_request={"selection": JOB, "stop": 0, "wait_ms": 900}) + wait
    steps += ask(0, proposal=BACKUP | {"kind": Name("SAVE"), "seen": 0}) + promises + both(save, 0)
    steps += ask(1, promise={"poll_id": 0, "checks": 2, "last": save_point}) + save(0, 1, alone=1)
    steps += read(5) + read(2, BACKUP | {"after": 2}) + join(3) + operate("list_jobs")
    steps += operate("report_jobs", "list_cluster_usage")
    yield {"steps": steps + operate("describe_jobs", "list_usage") + ask(7, list_jobs={})}

    steps = saved + save(0, 1) + [{"cut_link": {}}] + wait + both(save, 2)
    steps += [{"client": 1, "restart": {}}, {"connect": {}, "client": 2}, *wait]
    yield {"steps": steps + join(1, 1, 2, resume=RESUME) + pause(12000) + join(3)}

    steps = saved + both(save, 1) + gone + operate("pin", "unpin", "roll_back", id=1)
    steps += [{"damage": 1}, *operate("verify", "list_checkpoints"), *ask(6, list_nodes={})]
    steps += ask(6, drain={"node": "n1", "mode": Name("DRAINING")}) + wait + ask(6, status={})
    yield {"steps": steps + operate("purge", "remove")}

    steps = saved + wait + gone + [{"wipe_catalog": {}}] + wait + ask(6, rebuild={})
    steps += pause(6000) + operate("list_checkpoints", "verify")
    steps += pair + both(restore) + both(save, 1)
    yield {"steps": steps + wait + read(5), "archive": 1}

    steps = saved + both(snapshot, 1) + pause(6000) + both(save, 2) + operate("describe_jobs")
    yield {"steps": steps + gone + pause(25000) + operate("list_usage"), "strict": 1}


def tampered(plays):
    usual = zeros("twist instead astray")
    for play in plays:
        yield play | {"tamperings": usual}

    # Each of these once did harm.
    steps = join(0) + save(0, 0) + [{"hang_up": {}}] + operate("purge")
    yield {"steps": steps, "tamperings": [usual | {"kind": ANSWER, "twist": n} for n in range(4)]}
    huge = COMMIT | {"checkpoint": CHECKPOINT | {"world_size": 2**32 - 1}}
    bodies = [
        {"inventory_request": {"archive": zeros("catalog label generation")}},
        {"replica_request": {"kind": Name("STORE"), "commit": huge, "parts": 1}},
    ]
    header = JOB | {"uid": 0, "attempt": 1}
    yield {"steps": [{"message": header | body} for body in bodies]}
    offer = (
        BACKUP
        | zeros("snapshot has_shard staged awaited")
        | {"position": {"epoch": 0}, "policy": POLICY}
    )
    offer |= {"rank": 1, "key": {"number": 0, "alone": 1}}
    offer["stall_ms"] = LARGEST
    steps = join(0, 0, 2) + join(1, 1, 2) + [save(0, 0, alone=1)[0] | {"work": 0}]
    yield {"steps": [*steps, {"message": header | {"offer": offer}}]}
    presence = {"rank": 0, "state": Name("ALIVE"), "stalled_ms": -LARGEST}
    yield {"steps": [*join(0), {"message": header | {"presence": presence}}]}


def forged(plays):
    for play in plays:
        yield play | {"forgeries": {"step": 6, "twist": 0}}

    # This once did harm: it leaves a commit with no parts, which is then to be archived.
    steps = join(0, 0, 2) + join(1, 1, 2) + both(save, 0) + both(save, 1) + operate("pin", id=1)
    yield {"steps": steps, "archive": 1, "forgeries": {"step": 4, "twist": 1339274690}}


def dialogues():
    def call(name, *replies):
        return [{"call": Name(name)}] + [{"reply": reply} for reply in replies]

    welcome = {"version": 1, "node": "n0", "release": "", "state_dir": ".", "state_inode": 0}
    welcome = {"welcome": welcome | {"failure_timeout_ms": 5000}}
    known = {"name": "backup", "policy": BEST | {"every_ms": 50}, "newest": {"epoch": 0}}
    joined = {"joined": {"attempt": 1, "finished": 0, "series": known, "work_prefix": "w"}}
    shard = {"path": "s", "empty": 0}
    restored = {"restored": {"checkpoint": CHECKPOINT, "path": "c", "own_shard": shard}}
    commit = BACKUP | {"id": 2, "position": {"epoch": 1}}
    failure = {"code": 3, "text": "why"}
    done, warning = {"done": {}}, {"warning": {"text": "mind"}}
    slot = [{"reply_with_memory": {"slot": {"index": 0, "bytes": 65536}}}]
    decision = {
        "poll_id": 1,
        "releases_all": 1,
        "save_point": BACKUP | {"serial": 1, "check": 1, "stop": 1},
    }
    start = call("JOIN", welcome, joined)

    yield (
        start
        + call("RESTORE", {"resume": RESUME}, warning, restored)
        + call("OPEN_SHARD", {"shard": shard})
        + call("REJECT", done)
        + call("BACKUP", done, {"save_result": {"ticket": 1, "commit": commit}})
        + [*call("SNAPSHOT"), *slot, {"reply": done}]
        + call("WAIT", {"progress": {}}, {"save_result": {"ticket": 2, "failure": failure}})
        + call("DELETE_BACKUP", done)
        + call("CLOSE", done)
    )
    yield (
        start
        + call("REQUEST_STOP", {"proposal": BACKUP | {"kind": Name("SAVE"), "seen": 0}})
        + call("SHOULD_SAVE", {"poll": BACKUP | {"poll_id": 1}}, {"decision": decision})
        + [{"reply": {"stopping": {}}}, {"hang_up": {}}]
        + call("SNAPSHOT", welcome, joined, {"slot": {}}, {"failure": failure})
        + [{"frame": "?"}, {"noise": "?"}]
    )
    yield call("LATEST", welcome, warning, restored) + call("WATCH", done, welcome, restored)

    # Each of these once did harm.
    yield call("JOIN", {"poll": BACKUP | {"poll_id": 1}}, welcome, joined)
    yield call("WATCH", {"welcome": welcome["welcome"] | {"failure_timeout_ms": LARGEST}})
    for position in ({"epoch": LARGEST}, {"epoch": -1, "step": 3}):
        odd = CHECKPOINT | {"position": position}
        yield start + call("RESTORE", {"restored": {"checkpoint": odd}})
    slot = {"reply_with_memory": {"slot": {"index": 0, "bytes": 2**45}}}
    yield [*start, *call("SNAPSHOT"), slot, {"reply": done}]


def shipment():
    part = JOB | {"uid": 0, "commit": COMMIT, "part": 0}
    entries = [
        {"path": path, "directory": size == 0, "bytes": size, "checksum": "", "mode": 0o640}
        for path, size in (("a/b", 9), ("a", 0), ("c", 1))
    ]
    manifest = part | {"format": 1, "entries": entries}
    return encode("Shipment", manifest=manifest, fetch=part | {"holder": 1})


def traffic():
    query = zeros("id catalog revision wait_ms") | {"key": "a"}
    edit = {"kind": 0, "key": "a", "value": "b"}
    answer = {"id": 1, "revision": 1, "in_doubt": 0}
    row = {"key": "a", "value": "b", "revision": 1}
    for service, packets in {
        "LINK": [{"hello": {"sender": 2, "receiver": 1}}, {"frame": "message"}],
        "CATALOG": [{"query": query | {"kind": 2, "edits": edit}}, {"query": query | {"kind": 0}}],
        "ANSWERS": [{"answer": answer | {"row": row}}, {"answer": answer}],
    }.items():
        yield encode("Traffic", service=Name(service), packets=packets, piece_bytes=3)


def etcd():
    identity = json.dumps({"header": {"revision": "5"}, "kvs": [{"value": "Nw=="}]})
    page = json.dumps({"kvs": [{"key": "L3Avaw==", "value": "YWJj", "mod_revision": "4"}]})
    yield f'0{identity}\n{page[:-1]}, "more": true}}\ncompacted\n{identity}\n{page}'
    yield f"1{identity}\n{{}}\n{identity}\n{page}"
    yield f'0{identity}\n{{"kvs": [{{"value": "=AAA"}}]}}'
    yield f"1{identity.replace('5', str(LARGEST))}\n{{}}"
    yield f'2{{"succeeded": false, "responses": [{{"response_range": {identity}}}]}}'


CLUSTER = {"chief": ["a:1"], "worker": ["b:1", "c:1"], "ps": {"0": "d:1"}}
HEADER = {
    "__metadata__": {"a": "b"},
    "w": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]},
    "none": {"dtype": "I64", "shape": [0], "data_offsets": [24, 24]},
    "epochd.state": {"dtype": "U8", "shape": [], "data_offsets": [24, 25]},
}
TENSOR = b'{"w":{"dtype":"U8","shape":[4],"data_offsets":[0,4]}}'
EXPORT_MANIFEST = {"format": 1, "epoch": 3, "step": None, "world_size": 1, "metrics": {"loss": 0.5}}
EXPORT_MANIFEST["files"] = {"a": {"bytes": 8, "xxh128": "0a"}, "d/b": {"bytes": 8, "xxh128": "0b"}}


def seeds():
    plays = list(scripts())
    return {
        "requests": [encode("Script", **play) for play in plays],
        "peers": [encode("TamperedScript", **play) for play in tampered(plays[1:-1])],
        "records": [encode("ForgedScript", **play) for play in forged(plays)],
        "replies": [encode("Dialogue", lines=lines) for lines in dialogues()],
        "manifests": [shipment()],
        "traffic": traffic(),
        "etcd": etcd(),
        "config": [
            "[epochd]\n# why\nnode = 'a ;b'\nstate_dir = /s\nsnapshot-memory = 3 GiB\n"
            "archive-keep = 2\nlog-level = debug\nrepair-after = 1500ms\n",
            "listen = [::]:1\r\nkey-file = /k\r\ncatalog = etcd://a:1, b:2/p ; why\r\n",
        ],
        "identities": [f"epochd-key-1 uid:7 {'0f' * 32}\n", "format 1\nnode 3\ncatalog 4\n"],
        "s3": [
            "<?xml version='1.0'?><List><Contents><Key>a&amp;b</Key></Contents></List>",
            "bucket/a b/c",
            "https://[::1]:9000/path/",
            "[default]\r\naws_access_key_id = a\n[profile b]\nregion=c\ns3 =\n  d = e\n",
        ],
        "templates": [
            "out/{{w}}.{epoch:02d}-{val/loss:.2f}/{a:b}\n0.25",
            "/{step:*^+#12_x}{x:z010,.3g}{n::>9b}{x:%}/\n-1e17",
        ],
        "launchers": [
            f"TF_CONFIG={json.dumps({'cluster': CLUSTER, 'task': {'type': 'worker', 'index': 1}})}",
            "RANK=1\nWORLD_SIZE=2\nTORCHELASTIC_RUN_ID=a\nrank=0\nworld_size=2",
            "SLURM_PROCID=1\nSLURM_NTASKS=2\nSLURM_STEP_ID=0\nSLURM_JOB_ID=9\nEPOCHD_WORLD_SIZE=1",
        ],
        "tensors": [json.dumps(HEADER), len(TENSOR).to_bytes(8, "little") + TENSOR + b"data"],
        "tfstate": [
            'model_checkpoint_path: "a-1" # why\nall_model_checkpoint_timestamps: [1.5, 2];\n'
            "all_model_checkpoint_paths: ['d/' \"b\\0553\", '/nonexistent/v-2-?????-of-00002']"
        ],
        "exports": [json.dumps(EXPORT_MANIFEST)],
        "names": [
            "ckpt-1.index\nckpt-1.data-00000-of-00001\nckpt-2.h5\nckpt-3.tmp\ncheckpoint-4/a",
            "model-0-step-5.pt\nmodel-1-step-5.pt\nmodel-0-step-6.pt\n"
            "version-2/variables-0-of-1.ckpt",
            "epoch=1-step=8-v1.ckpt\nlast.ckpt\nweights.03-0.25.keras\nm_00000.weights.h5",
            "10/_METADATA\n20.orbax-checkpoint-tmp/a\nstep-3/__0_0.distcp\ncheckpoint_1/optimizer.bin",
            "a/ckpt-1.pt\nb/trainer_state.json\nt/mp_rank_00_model_states.pt\nlatest",
            "net1.pt\nnet2.pt\nnet2.json\nbest/w-00001-of-00002.bin\nlast/saved_model.pb",
        ],
        "pickles": foreign_seeds.pickles(),
        "formats": foreign_seeds.formats(),
    }


NUMBERS = "0 -1 4294967296 9223372036854775807 18446744073709551616 "
WORDS = {
    "config": NUMBERS + "\" ' # ; = epochd:// embedded advertise domain socket archive TiB min",
    "etcd": NUMBERS + "= == ==== =AAA true",
    "formats": NUMBERS + "1e308 0.5 null [] NaN global_step",
    "identities": NUMBERS + "cluster \ufeff",
    "launchers": NUMBERS + 'EPOCHD_RANK= PMI_RANK= PMI_SIZE= JOB_COMPLETION_INDEX= master "1"',
    "names": NUMBERS + "-00000-of-00002 .meta .part é epoch batch rank 0.5 .weights.json",
    "exports": NUMBERS + '"e":{"bytes":0}, "e":null, ' + "null 1.5 [] {} \\u001b \\u0000 ../",
    "templates": NUMBERS + "{x} {x: {n: 255 .255 é 😀 nan inf 1e308 5e-324 /..",
    "tensors": NUMBERS
    + '"v":{"dtype":"U16","shape":[2],"data_offsets":[1,5]}, '
    + "BOOL BF16 C64 F8_E4M3 ,1,1,1,1,1,1,1,1 \\u0000",
    "tfstate": NUMBERS + "last_preserved_timestamp: \\x \\377 \\\\ \ufeff nan( .index",
}


def main(directory):
    for target, inputs in seeds().items():
        (directory / target).mkdir(parents=True, exist_ok=True)
        for number, data in enumerate(inputs):
            path = directory / target / str(number)
            path.write_bytes(data if isinstance(data, bytes) else data.encode())
    for target, words in WORDS.items():
        escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in words.split())
        (directory / f"{target}.dict").write_text("".join(f'"{word}"\n' for word in escaped))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
