"""What a StorageWriter saved, as DCP's own storage would have written it, or as one file."""

import io
from pathlib import Path

from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner, DefaultSavePlanner
from torch.distributed.checkpoint.filesystem import FileSystemWriter
from torch.distributed.checkpoint.metadata import (
    ChunkStorageMetadata,
    Metadata,
    MetadataIndex,
    TensorStorageMetadata,
)
from torch.distributed.checkpoint.planner import (
    SavePlan,
    TensorWriteData,
    WriteItem,
    WriteItemType,
)

from epochd._api.checkpoint import Checkpoint
from epochd._nest.codec import Value
from epochd.torch._dcp.index import Place, read_index
from epochd.torch._dcp.reader import StorageReader
from epochd.torch._dcp.shards import in_batches, read_batch
from epochd.torch._safetensors import create_tensors


class _Batch(DefaultSavePlanner):
    """Gives a writer the data that has been read."""

    def __init__(self, data: dict[MetadataIndex, Value]) -> None:
        super().__init__()
        self._data = data

    def resolve_data(self, write_item: WriteItem) -> Value:
        data = self._data[write_item.index]
        return io.BytesIO(data) if isinstance(data, bytes) else data


def _write_item(metadata: Metadata, index: MetadataIndex, place: Place) -> WriteItem:
    whole = metadata.state_dict_metadata[index.fqn]
    if not isinstance(whole, TensorStorageMetadata):
        return WriteItem(index, WriteItemType.BYTE_IO)
    assert index.offset is not None
    assert place.sizes is not None
    chunk = ChunkStorageMetadata(index.offset, place.sizes)
    data = TensorWriteData(chunk, whole.properties, whole.size)
    return WriteItem(index, WriteItemType.SHARD, tensor_data=data)


def export_directory(saved: Checkpoint, path: Path) -> None:
    """The chunks stay as they are, and each batch is written as if by a rank of its own."""
    metadata, places = read_index(saved)
    items = {place: _write_item(metadata, index, place) for index, place in places.items()}
    batches = [*in_batches(saved, items)]
    writer = FileSystemWriter(path, sync_files=False)
    writer.set_up_storage_writer(True)
    plans = [writer.prepare_local_plan(SavePlan([*batch.values()])) for _, batch in batches]
    path.mkdir(exist_ok=True)
    results = []
    for (shard, batch), plan in zip(batches, writer.prepare_global_plan(plans), strict=True):
        data = read_batch(shard, dict.fromkeys(batch))
        planner = _Batch({item.index: data.pop(place) for place, item in batch.items()})
        results.append(writer.write_data(plan, planner).wait())
        del planner  # before the next batch is read
    writer.finish(metadata, results)


def export_safetensors(saved: Checkpoint, path: Path) -> None:
    """It is a load, into tensors that lie in the file."""
    reader, planner = StorageReader(saved), DefaultLoadPlanner(flatten_state_dict=False)
    metadata = reader.read_metadata()
    layouts = {
        name: (item.properties.dtype, item.size)
        for name, item in metadata.state_dict_metadata.items()
        if isinstance(item, TensorStorageMetadata)
    }
    planner.set_up_planner(create_tensors(path, layouts), metadata)
    reader.read_data(planner.create_local_plan(), planner).wait()
