"""Kafka topics as a source: a load reads a range of offsets from each partition."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import polars as pl

from flow_defs.formats.cutting import in_order
from flow_defs.formats.frames import has_stored_messages
from flow_defs.formats.options import ReadOptions
from flow_defs.ledger.records import LoadId, LoadRecord, PipelineRecord
from flow_defs.problems import UsageError, plural
from flow_defs.records.batch import members_as_text
from flow_defs.records.hidden_columns import LINE, SPLIT
from flow_defs.records.raw_batch import Chunks, RawBatch
from flow_defs.records.result import Result
from flow_defs.services import Services
from flow_defs.sources.run import Run
from flow_defs.sources.selection import PlanContext, Selection
from flow_defs.sources.source import Observation, ReadContext, RecoveryOptions, Source, SourceStatus, SplitOutcome
from flow_defs.sources.topics.framing import takes_frames
from flow_defs.sources.topics.gaps import accept_cluster, accept_gaps
from flow_defs.sources.topics.group import tell_group
from flow_defs.sources.topics.messages import (
    TOMBSTONE_READING,
    only_damaged,
    tombstone_batch,
    with_keys,
    with_optional_key,
)
from flow_defs.sources.topics.offsets import kafka_system, offsets_in, open_consumer, read_watermarks
from flow_defs.sources.topics.reading import MessageReader
from flow_defs.sources.topics.selector import TopicSelector, range_ends, splits_between
from flow_defs.spec.builtin_sources import TopicsConfig
from flow_defs.spec.pipeline import Pipeline
from flow_defs.storage.schema_registry import RegistryClient
from flow_defs.storage.sql import literal

if TYPE_CHECKING:
    from flow_defs.sources.topics.registry import Unframer


class TopicSource(Source):
    checkpoint_key = "offsets"

    def __init__(self, services: Services, pipeline: Pipeline) -> None:
        super().__init__(services, pipeline)
        assert isinstance(pipeline.source, TopicsConfig)
        self._config = pipeline.source

    def selector(self, context: PlanContext) -> TopicSelector:
        return TopicSelector(context, self)

    def read(self, context: ReadContext) -> Chunks:
        return MessageReader(context, self._config, self._unframer(context.options)).chunks()

    @cached_property
    def _registry(self) -> RegistryClient | None:
        settings = kafka_system(self.services, self.pipeline).schema_registry
        return RegistryClient(self._config.system or "", settings) if settings else None

    def _unframer(self, options: ReadOptions) -> "Unframer | None":
        if not (takes_frames(options) and self._registry):
            if options.runtime.serialization.format == "avro":
                raise UsageError(f"Avro messages need `schema_registry: {{url: ...}}` on {self._config.system}.")
            return None
        # It imports Arrow, which other topics need not wait for.
        from flow_defs.sources.topics.registry import Unframer

        return Unframer(self._registry, options, self._config.key_field)

    def check_connection(self) -> None:
        super().check_connection()
        if self._registry:
            self._registry.check()

    def report(self, run: Run, selection: Selection, outcomes: Sequence[SplitOutcome], result: Result) -> None:
        result.offsets = [
            {"topic": split.source, "partition": split.partition, "start": split.start, "end": split.end}
            for split in selection.splits
        ]

    def after_commit(self, run: Run) -> list[str]:
        return tell_group(self.services, self.pipeline)

    def poll(self, deadline: float) -> SourceStatus:
        with open_consumer(self.services, self.pipeline) as consumer:
            partitions = read_watermarks(self.services, self.pipeline, consumer)
        lag = sum(p.lag for p in partitions)
        is_due = lag > 0 or self._is_idle_batch_due() or self.is_reload_due() or any(p.is_lost for p in partitions)
        rows = [{"topic": p.topic, "partition": p.partition, "next offset": p.next, "lag": p.lag} for p in partitions]
        return SourceStatus(is_due, f"{plural(lag, 'message')} waiting.", {"lag": lag, "partitions": rows})

    def _is_idle_batch_due(self) -> bool:
        idle_seconds = self.pipeline.runtime.batch.idle_seconds
        if idle_seconds < 0:
            return False
        return all(time.time() - (run.ended_at or 0) >= idle_seconds for run in self.ledger.runs.latest(self.name, 1))

    def observe(self, result: Result) -> Observation | None:
        return None if result.lag is None else {"lag": result.lag}

    def sample(self, run: Run, records: int) -> Selection:
        with open_consumer(self.services, self.pipeline) as consumer:
            partitions = read_watermarks(self.services, self.pipeline, consumer, only_look=True)
        if not any(p.lag for p in partitions) or any(p.is_lost for p in partitions):
            partitions = [replace(p, next=max(p.low, p.high - records)) for p in partitions]
        return Selection(splits=splits_between(partitions, range_ends(partitions, records)))

    def origin(self) -> str:
        return f"topics {self._config.system}"

    def overlaps(self, other: PipelineRecord) -> bool:
        return any(topic in self._config.topics for topic in (other.checkpoint or {}).get("offsets", ()))

    def can_condense(self, last: LoadRecord, candidate: LoadRecord) -> bool:
        return self.can_read_together(last, candidate)

    def can_read_together(self, last: LoadRecord, candidate: LoadRecord) -> bool:
        end, start = last.checkpoint or {}, candidate.checkpoint_before or {}
        follows = end.get("resets") == start.get("resets") and offsets_in(end).items() <= offsets_in(start).items()
        return follows and not self._loads_with_open_errors & {last.load, candidate.load}

    @cached_property
    def _loads_with_open_errors(self) -> set[int]:
        """They are read again alone, so that their records keep their place among those of the same key."""
        if not self.pipeline.is_keyed(self.services.settings.targets):
            return set()
        return {group.load for group in self.ledger.errors.groups(self.name)}

    def relocate(self, holder: LoadId, options: RecoveryOptions) -> list[str]:
        done = []
        if options.replaced in ("same", "other"):
            done += accept_cluster(self.services, self.pipeline, holder, is_same=options.replaced == "same")
        if options.accept_gap:
            done += accept_gaps(self.services, self.pipeline, holder)
        return done

    def rejected_in_split(self) -> str:
        """A message is known by its offset, as long as its partition's log has not been cut since."""
        cuts = self.ledger.pipelines.checkpoint(self.name).get("cuts", {})
        cases = "".join(f"WHEN {literal(label)} THEN {resets} " for label, resets in cuts.items())
        last_cut = f"CASE p.source || ' partition ' || p.partition {cases}ELSE 0 END" if cuts else "0"
        in_range = "e.source = p.source AND e.partition = p.partition AND e.place >= p.start AND e.place < p.end"
        same_load = super().rejected_in_split()
        return f"CASE WHEN e.derived > 0 THEN {same_load} ELSE {in_range} AND e.part_delivery >= {last_cut} END"

    def decode_rejected(self, records: pl.DataFrame, reading: str, options: ReadOptions) -> RawBatch:
        unframer = self._unframer(options)
        if unframer is None or not has_stored_messages(records["record"]):
            return self._parse_rejected(records, reading, options)
        records, damaged = unframer.decoded_again(records)
        if records.is_empty():
            return only_damaged(damaged, options)
        raw = self._parse_rejected(records, reading, options)
        others = raw.batch.damaged
        if "reading" not in others.columns:
            others = others.with_columns(reading=pl.lit(reading))
        return replace(raw, batch=replace(raw.batch, damaged=in_order(others, damaged)))

    def _parse_rejected(self, records: pl.DataFrame, reading: str, options: ReadOptions) -> RawBatch:
        key_field = self._config.key_field
        if reading == TOMBSTONE_READING:
            keys = members_as_text(records["record"], [key_field or ""]).to_series()
            return RawBatch(tombstone_batch(keys, records.select(SPLIT, LINE)), tombstones=True)
        options = with_optional_key(options, key_field)
        raw = super().decode_rejected(records, reading, options)
        if key_field and records["key"].count():
            return RawBatch(with_keys(raw.batch, records.select(SPLIT, LINE, "key"), key_field, options))
        return raw
