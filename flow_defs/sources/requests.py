"""An HTTP request's body as a source."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from flow_defs.formats.reading import read_chunks
from flow_defs.ledger.records import LoadId, LoadRecord, Receipt
from flow_defs.ledger.updates import AddReceipt, AddSharedInputs
from flow_defs.records.batch import FileChunk
from flow_defs.records.raw_batch import Chunks
from flow_defs.records.split import Split
from flow_defs.services import Services
from flow_defs.sources.grouping import grouped
from flow_defs.sources.run import KeyReusedError, Run
from flow_defs.sources.selection import PlanContext, Selection, Selector
from flow_defs.sources.source import ReadContext, RecoveryOptions, Source
from flow_defs.spec.pipeline import Pipeline


class RequestSource(Source):
    def __init__(self, services: Services, pipeline: Pipeline) -> None:
        super().__init__(services, pipeline)
        # Also where it stands in for another kind of source.
        self.has_whole_splits = True

    def selector(self, context: PlanContext) -> Selector[LoadRecord]:
        return _SharedSelector(context) if context.run.shared_with else _RequestSelector(context)

    def read(self, context: ReadContext) -> Chunks:
        for chunk in grouped(context.run, self._body_chunks(context), context.options):
            yield replace(chunk, key=None)

    def _body_chunks(self, context: ReadContext) -> Iterator[tuple[str, FileChunk]]:
        for index, request in enumerate(context.run.requests):
            body = partial(io.BytesIO, request.body)
            with context.findings.reading(request.name, index, body) as file:
                yield from (("", chunk) for chunk in read_chunks(body(), file, context.options))

    def sample(self, run: Run, records: int) -> Selection:
        if run.request is None:
            return super().sample(run, records)
        return Selection(splits=[Split(source=run.request.name)])

    def origin(self) -> None:
        return None

    def relocate(self, holder: LoadId, options: RecoveryOptions) -> list[str]:
        # A recovery that writes off loads is journalled, and so is the pipeline's last commit.
        if self.ledger.pipelines.get(self.name).last_committed != holder.number:
            return []
        return [
            "Send their requests again, in their first order and each with its Idempotency-Key: "
            "one without a key goes to every table."
        ]


class _RequestSelector(Selector[LoadRecord]):
    """Only its sender has a lost request. It is reloaded when it comes again with the same Idempotency-Key."""

    def __init__(self, context: PlanContext) -> None:
        super().__init__(context)
        request = self.run.request
        self._key = request.stored_key if request else None
        self._body = request.body if request else b""
        self._earlier = self.services.ledger.receipts.get(self.load.pipeline, self._key) if self._key else None
        if self._earlier and self._earlier.digest != _digest(self._body):
            raise KeyReusedError("This Idempotency-Key was used for a request with another body.")

    def lost_inputs(self) -> list[LoadRecord]:
        first = self._earlier and self.services.ledger.loads.get(LoadId(self.load.pipeline, self._earlier.load))
        return [first] if first and first.awaits_reload else []

    def select_lost(self, batch: Sequence[LoadRecord]) -> Selection:
        return self._as_part_of(batch[0].load)

    def select_new(self) -> Selection:
        if self.run.request is None:
            address = f"POST /pipelines/{self.load.pipeline}"
            return Selection(notes=[f"This pipeline loads what is sent to flow api, at {address}."])
        if self._earlier:
            return Selection(answered=self._earlier.result)
        selection = self._as_part_of(self.load.number)
        if self._key:
            # The decision fills in the result.
            receipt = Receipt(key=self._key, digest=_digest(self._body), load=self.load.number, result={})
            selection.updates.append(AddReceipt(receipt=receipt))
        return selection

    def _as_part_of(self, load: int) -> Selection:
        return Selection(splits=[_split(load, self._body)])


class _SharedSelector(Selector[LoadRecord]):
    """New requests. Each has a number of its own, up to the load's, as if they had been loaded one by one."""

    def select_new(self) -> Selection:
        requests, ledger = self.run.requests, self.services.ledger
        numbered = dict(enumerate(requests, self.load.number - len(requests) + 1))
        keys = {number: key for number, request in numbered.items() if (key := request.stored_key)}
        if len(set(keys.values())) < len(keys) or ledger.receipts.known(self.load.pipeline, list(keys.values())):
            raise KeyReusedError("A request that is sent again cannot share a load.")
        selection = Selection(splits=[_split(number, request.body) for number, request in numbered.items()])
        for number, key in keys.items():
            receipt = Receipt(key=key, digest=_digest(numbered[number].body), load=number, result={})
            selection.updates.append(AddReceipt(receipt=receipt))
        others = [number for number in keys if number != self.load.number]
        selection.updates.append(AddSharedInputs(numbers=others, targets=list(self.run.pipeline.target_names)))
        return selection


def _split(load: int, body: bytes) -> Split:
    # The number makes each request's error ids its own.
    return Split(source="request", load=load, size=len(body), delivery=load)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
