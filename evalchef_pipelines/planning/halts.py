"""Shows a halt on a backfill and on an asset's days.

Dagster does not mark these calls public. They are tested on a real daemon.
"""

from collections.abc import Collection

import dagster as dg
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill
from dagster._core.storage.partition_status_cache import get_and_update_asset_status_cache_value
from dagster_shared.error import SerializableErrorInfo

HALTED_TAG = "evalchef/halted"


def cancel_backfill(instance: dg.DagsterInstance, backfill: PartitionBackfill, reason: str) -> None:
    """Its page then gives the reason."""
    if backfill.status is not BulkActionStatus.REQUESTED:
        return
    error = SerializableErrorInfo(f"Cancelled at the spend cap. {reason}", [], None)
    tags = {**backfill.tags, HALTED_TAG: reason}
    instance.update_backfill(backfill._replace(status=BulkActionStatus.CANCELING, error=error, tags=tags))


def show_as_missing(
    instance: dg.DagsterInstance, key: dg.AssetKey, partitions: dg.PartitionsDefinition, days: Collection[str]
) -> None:
    """For days that were once done, as under an earlier judge. Each shows as done again when it is next materialised.

    Dagster cannot wipe a partition, and only a failed run would turn one red. This edits the summary that its UI reads.
    """
    summary = get_and_update_asset_status_cache_value(instance, key, partitions)
    if summary is None or not instance.event_log_storage.can_write_asset_status_cache():
        return
    done = summary.deserialize_materialized_partition_subsets(partitions)
    if any(day in done for day in days):
        left = done - partitions.subset_with_partition_keys(days)
        instance.update_asset_cached_status_data(
            key, summary._replace(serialized_materialized_partition_subset=left.serialize())
        )
