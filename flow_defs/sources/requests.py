"""An HTTP request's body as a source."""

import hashlib
import io
from functools import partial

from flow_defs.formats.reading import read_chunks
from flow_defs.ledger import tables
from flow_defs.ledger.effects import Receipt
from flow_defs.ledger.loads import LoadId
from flow_defs.records.raw_batch import Chunk, Chunks
from flow_defs.records.stored import Split
from flow_defs.sources.findings import Findings
from flow_defs.sources.grouping import grouped, read_options
from flow_defs.sources.owed import redo
from flow_defs.sources.source import KeyReusedError, Selection, Source, Task
from flow_defs.usercode.runner import UserCode


class RequestSource(Source):
    def select(self, load: LoadId, retried: Selection | None, code: UserCode) -> Selection:
        request = self.run.request
        if request is None:
            return Selection(notes=[f"This pipeline loads what is sent to flow api, at POST /pipelines/{self.name}."])
        # The load's number makes each request's error ids its own.
        split = Split(source="request", load=load.number, size=len(request.body), delivery=load.number)
        selection = Selection(splits=[split])
        if request.idempotency_key is not None:
            key = hashlib.sha256(request.idempotency_key.encode()).hexdigest()
            digest = hashlib.sha256(request.body).hexdigest()
            for earlier in self.ledger.rows(tables.requests, self.name, tables.requests.c.key == key):
                if earlier.digest != digest:
                    raise KeyReusedError("This Idempotency-Key was used for a request with another body.")
                first = self.ledger.loads.get(LoadId(self.name, earlier.load))
                if first is None or first.only_in is None:
                    return Selection(answered=earlier.result)
                split.load = split.delivery = first.load
                return redo(selection, self.run.pipeline, [first])
            selection.effects.receipt = Receipt(key=key, digest=digest, result={})
        return selection

    def sample(self, records: int) -> Selection:
        return Selection(splits=[Split(source=self.run.request.name)]) if self.run.request else super().sample(records)

    def read(self, selection: Selection, task: Task, code: UserCode, findings: Findings) -> Chunks:
        request, options = self.run.request, read_options(self.run, code)
        assert request is not None
        body = partial(io.BytesIO, request.body)
        with findings.reading(request.name, 0, body) as file:
            for piece in grouped(self.run, (("", chunk) for chunk in read_chunks(body(), file, options)), options):
                yield Chunk(None, piece.records, piece.parse)
