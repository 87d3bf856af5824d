"""taskd as a contestant: the built program, with its defaults but for the settings given."""

import math
import shutil
from collections.abc import Callable
from pathlib import Path

from .model import BUILD, Sample, Stage, Trial
from .processes import TaskServer, until

POOL = "/actuator/executors/applicationTaskExecutor"
MEMORY_ONLY = "spring.task.execution.pool.durable=false"
IN_MEMORY = (MEMORY_ONLY, "taskd.plugins.demo.isolation=none")
BATCH = {"target": "/batches?type=noop", "lines": 1000}


def threads(count: int) -> str:
    return f"spring.task.execution.pool.core-size={count}"


def submission(query: str, **options: object) -> dict[str, object]:
    return {"target": f"/tasks?{query}", **options}


class Taskd(TaskServer):
    def __init__(self, stage: Stage, *settings: str, store: Path | None = None) -> None:
        super().__init__(stage)
        self.outcome = "SUCCEEDED"  # the final state that counts as completed
        if store:
            shutil.copytree(store, self.folder / "data")
        (self.folder / "pools.properties").write_text("\n".join([*settings, ""]))
        self.ready_s = self.start()

    def start(self) -> float:
        self.launch(BUILD / "taskd", "serve", "--config=pools.properties", f"--server.port={self.port}")
        return self.wait_until(lambda: self.request("GET", "/actuator/health")[0] == 200)

    def stop(self) -> None:
        self.processes[0].terminate()
        until(lambda: self.processes[0].poll() is not None, "taskd to stop")

    def completed(self) -> int:
        return self.call("/actuator/executors")["finished"].get(self.outcome, 0)

    def submit_many(self, count: int, query: str = "type=noop") -> Sample:
        lines = min(count, 1000)
        options = {"target": f"/batches?{query}", "lines": lines, "count": math.ceil(count / lines)}
        return self.load(connections=2, seconds=600, **options)

    def fill(self) -> None:
        """Finishes as many tasks as it keeps, a tenth at a time so that they fit in memory too."""
        for _ in range(10):
            self.complete(lambda: self.submit_many(math.ceil(self.stage.records / 10)))


def keeps(stage: Stage) -> str:
    return f"taskd.store.keep-at-most={stage.records}"


def full_store(stage: Stage) -> Path:
    """A state folder at its retention limit. It is made once for a run, and each daemon gets a copy."""
    store = stage.folder / "full-store"
    if not store.exists():
        server = Taskd(stage, keeps(stage))
        server.fill()
        server.stop()
        (server.folder / "data").rename(store)
    return store


def full_taskd(stage: Stage, *settings: str) -> Taskd:
    """From its first task on, it must prune a record for each that it adds."""
    if MEMORY_ONLY in settings:
        server = Taskd(stage, keeps(stage), *settings)
        server.fill()
        return server
    server = Taskd(stage, keeps(stage), *settings, store=full_store(stage))
    kept = server.call("/actuator/metrics/taskd.store.records")["measurements"][0]["value"]
    if kept < stage.records * 0.99:
        raise server.fault(f"the store should be full, but holds {kept} of {stage.records} records")
    return server


def warm_taskd(stage: Stage, *settings: str) -> Taskd:
    server = full_taskd(stage, *settings)
    server.complete(lambda: server.load(seconds=stage.seconds / 6))
    return server


def trial_on(name: str, label: str, settings: tuple[str, ...], run: Callable[[Taskd], Sample]) -> Trial:
    return Trial(name, label, lambda stage: run(stage.once(warm_taskd, *settings)))


def load_trial(name: str, label: str = "taskd", settings: tuple[str, ...] = (), **options: object) -> Trial:
    return trial_on(name, label, settings, lambda server: server.run_load(**options))


def sleepers(name: str, thread_count: int, task_ms: int) -> Trial:
    """As many tasks as the ideal pool would finish in the time: more would only lengthen the queue."""

    def run(server: Taskd) -> Sample:
        count = thread_count * math.ceil(server.stage.seconds * 1000 / task_ms)
        return server.run_load(**submission("type=sleep", text=task_ms, count=count, seconds=600))

    return trial_on(name, "taskd", (threads(thread_count),), run)
