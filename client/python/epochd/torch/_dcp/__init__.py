"""torch.distributed.checkpoint (DCP) on snapshots.

Each rank's shard is a dict of the chunks and values that DCP's plan gave that rank. The chief's
part is an index, in JSON, of which rank has what, so that a reader opens only the shards it needs.
Without collectives no rank knows that, and each shard has an index of its own.

DCP passes an exception in any method of a writer or a reader on to all ranks, as a
CheckpointException.
"""
