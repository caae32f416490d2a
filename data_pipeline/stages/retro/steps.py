"""The two steps that serve all sources: the index, and the neighbours. Imports neither torch nor FAISS."""

from typing import Any

from data_pipeline.errors import DamagedFile, UserError
from data_pipeline.formats.published import StoredFile
from data_pipeline.retro.published import ChunkIndex, Neighbors
from data_pipeline.stages.blend import PublishBlend
from data_pipeline.stages.context import Context
from data_pipeline.stages.publication import Check, Publication
from data_pipeline.stages.retro.chunks import EmbedChunks
from data_pipeline.stages.retro.names import RetroInputs
from data_pipeline.stages.step import Asset
from data_pipeline.stages.verify import stored_file
from data_pipeline.store.output import all_but
from data_pipeline.store.place import Place
from data_pipeline.store.tables import is_intact

RETRO_INDEX = Asset(
    "retro_index", "A FAISS search index of every source's training chunks. Skipped while any source is out of date."
)
RETRO_NEIGHBORS = Asset(
    "retro_neighbors",
    "What `RetroDataset` reads: for each chunk of each sample, the most similar chunks of other documents.",
)
OLD_VERSIONS = "old indexes and neighbours"


class BuildIndex(Publication[ChunkIndex]):
    name, summary_type, asset, pointer_name = "index", ChunkIndex, RETRO_INDEX, "index.json"
    absent = "there is no index of these datasets with these settings"

    def __init__(self, context: Context, blend: PublishBlend, chunks: list[EmbedChunks]) -> None:
        super().__init__(context, *chunks, blend)
        self.blend, self._chunks = blend, chunks
        assert context.settings.retro
        self.retro = context.settings.retro
        about = "The index finds at least `retro.min_recall` of the 10 nearest chunks that exact search finds."
        self.checks = {"recall": Check(about, lambda _, index: self.objections(index), blocking=False)}

    def made_from(self) -> RetroInputs:
        chunks, context = {step.context.name: step.ensure() for step in self._chunks}, self.context
        return RetroInputs(self._chunks[0].embedding, self.blend.ensure(), chunks, context.root, context.work)

    def key(self) -> dict[str, Any]:
        return {"retro": self.retro.model_dump(include={"split", "index", "nprobe", "min_recall"})}

    def run(self, name: str) -> ChunkIndex:
        if index := self.current_if_named((inputs := self.made_from()).index):
            return index
        from data_pipeline.stages.retro.index import make_index

        return make_index(self.context, inputs)

    def files(self, index: ChunkIndex) -> dict[str, StoredFile]:
        return {index.path: index.file}

    def is_missed(self) -> bool:
        return True

    def objections(self, index: ChunkIndex) -> list[str]:
        searched, least = f" with nprobe {index.nprobe}" if index.nprobe else "", self.retro.min_recall
        low = f"the index '{index.factory}'{searched} has a recall at 10 of {index.recall:.3f}, below {least:g}"
        return [low] if index.recall < least else []

    def forecast(self) -> str:
        return "index the chunks"

    def facts(self, index: ChunkIndex) -> dict[str, Any]:
        return {
            "dagster/row_count": index.chunks,
            "index type": index.factory,
            "lists searched (nprobe)": index.nprobe or "it has no lists",
            "recall at 10": round(index.recall, 4),
            "queries": index.queries,
            "file": self.context.root / index.path,
            "file bytes": index.file.size,
        }


class FindNeighbors(Publication[Neighbors]):
    name, summary_type, asset = "neighbours", Neighbors, RETRO_NEIGHBORS
    absent = "there are no neighbours for these samples"

    def __init__(self, index: BuildIndex) -> None:
        super().__init__(index.context, index, index.blend)
        self._index = index

    def key(self) -> dict[str, Any]:
        return {"retro": self._index.retro.model_copy(update={"model": "", "revision": None})}

    def run(self, name: str) -> Neighbors:
        index, inputs = self._index.ensure(), self._index.made_from()
        file = self.context.root / index.path
        if objections := self._index.objections(index):
            raise UserError(
                f"No neighbours are sought, since {objections[0]}. Raise retro.nprobe, choose a finer retro.index, "
                "or lower retro.min_recall."
            )
        if neighbors := self.current_if_named(inputs.neighbors):
            return neighbors
        from data_pipeline.stages.retro.neighbors import make_neighbors

        if stored_file(file) != index.file:  # FAISS's files have no checksum of their own.
            file.remove()
            raise DamagedFile(f"{file} is damaged")
        return make_neighbors(self.context, inputs, index)

    def is_whole(self, neighbors: Neighbors) -> bool:
        return not neighbors.absent_blocks((self.context.root / neighbors.folder).names())

    def verify(self, neighbors: Neighbors) -> list[str]:
        files = (self.context.root / neighbors.folder / neighbors.file_name(*block) for block in neighbors.blocks())
        faults = [f"{file} is missing or damaged" for file in files if not is_intact(file)]
        is_behind = (blend := self._index.blend.published()) and blend.fingerprint != neighbors.samples.blend
        return faults + ([f"{self.pointer} names the neighbours of an earlier blend"] if is_behind else [])

    def is_missed(self) -> bool:
        return True

    def old_versions(self) -> dict[str, list[Place]]:
        """None until these are up to date, since the rest may belong to a run that is yet to be resumed."""
        home, index, neighbors = self.context.home, self._index.stored(), self.stored()
        if not (index and neighbors):
            return {}
        indexes = all_but(home / "indexes", index.path.split("/"))
        return {OLD_VERSIONS: indexes + all_but(home / "neighbors", {neighbors.fingerprint})}

    def forecast(self) -> str:
        return "find each sample's neighbours"

    def shown(self, neighbors: Neighbors) -> tuple[str, Place]:
        return "Retro", self.context.home

    def facts(self, neighbors: Neighbors) -> dict[str, Any]:
        facts = {f"{split} samples": queried.items for split, queried in neighbors.splits.items()}
        facts |= {"neighbours for each chunk": neighbors.neighbors, "neighbours not found": neighbors.missing}
        return facts | {"folder": self.context.root / neighbors.folder}
