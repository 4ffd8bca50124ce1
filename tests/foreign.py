"""Other tools' checkpoints, as far as the standard library can make them, and their listing."""

import io
import json
import pickle
import zipfile

from harness import BUILD, run

TABLE = bytes(40) + bytes.fromhex("57fb808b247547db")


def write(directory, contents):
    for name, data in contents.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(data.encode() if isinstance(data, str) else data)


def lay_out(directory, *names):
    write(directory, dict.fromkeys(names, TABLE))


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def torch_saved(value):
    return zipped({"archive/data.pkl": pickle.dumps(value, 2), "archive/version": "3"})


def safetensors():
    header = b'{"w":{"dtype":"U8","shape":[4],"data_offsets":[0,4]}}'
    return len(header).to_bytes(8, "little") + header + bytes(4)


def ls(directory, *options):
    return run(BUILD / "epochctl", "ls", "--dir", directory, "--json", *options)


def rows(directory, *options):
    result = ls(directory, *options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def entries(directory, *options):
    return [
        (row["name"], row["epoch"], row["step"], row["ok"]) for row in rows(directory, *options)
    ]


def files(directory):
    return sorted(
        str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file()
    )
