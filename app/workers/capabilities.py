"""What each worker has been shown to do. It is forgotten when the worker may be a new process."""

from weakref import WeakKeyDictionary

from app.runtime import LiveSettings
from app.workers.fleet import Fleet
from app.workers.worker import Worker


class Capabilities:
    def __init__(self, fleet: Fleet, settings: LiveSettings) -> None:
        self._fleet = fleet
        self._settings = settings
        # By model and endpoint: the worker's generation, and the verdict.
        self._probed: WeakKeyDictionary[Worker, dict[tuple[str, str], tuple[int, bool | None]]]
        self._probed = WeakKeyDictionary()

    def continues(self, worker: Worker, model: str, endpoint: str) -> bool | None:
        """Whether the worker may be given half an answer to finish. None until a probe has told."""
        mode = worker.config.continuation or self._settings.current.continuation
        if mode != "auto":
            return mode == "on"
        verdict = self.verdict(worker, model, endpoint)
        return False if verdict is None and not worker.has_loaded(model) else verdict

    def verdict(self, worker: Worker, model: str, endpoint: str) -> bool | None:
        """The probe's, whatever the settings say."""
        generation, verdict = self._probed.get(worker, {}).get((model, endpoint), (0, None))
        return verdict if generation == worker.health.generation else None

    def record(self, worker: Worker, model: str, endpoint: str, verdict: bool | None) -> None:
        """None has it probed again."""
        self._probed.setdefault(worker, {})[model, endpoint] = worker.health.generation, verdict
        self._fleet.announce()
