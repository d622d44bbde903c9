"""Sends 500 different settings and Playground programs to the app, 20 visitors at a time, and checks each answer."""

import concurrent.futures
import contextlib
import json
import math
import random
import time
from typing import Any
from urllib.parse import urlencode

import psutil
import torch
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.sync.client import connect

from explorer.presets import PRESETS
from explorer.presets.examples import EXAMPLES, PLAYGROUND
from explorer.presets.preset import Settings
from explorer.runners.programs import use_one_core
from scripts.serving import APP, serving

VISITORS, VISITS = 20, 500
PLAYGROUND_EVERY = 4  # Visits. Its programs are this project's own, so plain Python may check them.


def random_visit(seed: int) -> tuple[str, Settings]:
    chance = random.Random(seed)
    if seed % PLAYGROUND_EVERY == 0:
        programs = [example.code for example in EXAMPLES.values()]
        programs += [
            preset.source(preset.settings({"seed": str(seed)})[0]) for preset in PRESETS.values() if preset.editable
        ]
        return PLAYGROUND, {"code": f"{chance.choice(programs)}# Visit {seed}\n"}
    preset = chance.choice(list(PRESETS.values()))
    values = {
        c.key: chance.choice(c.values if isinstance(c.values, range) else list(c.values)) for c in preset.controls
    }
    return preset.key, values | {"seed": seed}


def plain_norms(key: str, settings: Settings) -> list[float]:
    """The norm of each leaf's gradient at the end of the program, without the recorder."""
    names: dict[str, Any] = {}
    with contextlib.redirect_stdout(None), contextlib.suppress(RuntimeError):  # Two of the classic faults raise.
        exec(settings["code"] if key == PLAYGROUND else PRESETS[key].source(settings), names)
    tensors = [value for value in names.values() if isinstance(value, torch.Tensor) and value.is_leaf]
    tensors += [p for value in names.values() if isinstance(value, torch.nn.Module) for p in value.parameters()]
    results = [t.grad for t in tensors if t.grad is not None] + names.get("buffers", []) + [names.get("second")]
    norms = [float(result.detach().double().norm()) for result in results if result is not None]
    return [norm for norm in norms if math.isfinite(norm)]


def shown_norms(url: str, key: str, settings: Settings) -> list[float]:
    """Speaks Streamlit's protocol as a browser does."""
    request = BackMsg()
    request.rerun_script.query_string = urlencode({"preset": key, **settings})
    with connect(
        f"{url.replace('http', 'ws')}/_stcore/stream", max_size=None, proxy=None, ping_interval=None
    ) as socket:
        socket.send(request.SerializeToString())
        page: Any = None
        others = []
        while not (message := ForwardMsg.FromString(bytes(socket.recv(300, decode=False)))).HasField("script_finished"):
            component = message.delta.new_element.bidi_component
            if component.component_name == "viewer":
                page = json.loads(component.bytes.partition(b"\n")[2])
            else:
                others.append(f"{message.delta.new_element.exception.message} {component.json[-300:]}".strip())
    if page is None:
        raise RuntimeError(f"No page for {key} {settings}: {list(filter(None, others))}")
    ends = [tensor for leaf in page["leaves"].values() for frame in leaf["frames"][-2:] for tensor in frame["tensors"]]
    norm = page["tensors"]["$fields"].index("norm")
    return [page["tensors"]["rows"][tensor][norm] or 0.0 for tensor in ends if tensor >= 0]


def main() -> None:
    use_one_core()  # As the server does. A gradient that is only rounding noise depends on the number of threads.
    visits = [random_visit(seed) for seed in range(VISITS)]
    expected = [plain_norms(*visit) for visit in visits]
    with serving(APP) as server, concurrent.futures.ThreadPoolExecutor(VISITORS) as pool:
        process, peak, start = psutil.Process(server.pid), 0, time.monotonic()
        answers = [pool.submit(shown_norms, server.url, *visit) for visit in visits]
        while concurrent.futures.wait(answers, timeout=0.1).not_done:
            peak = max(peak, process.memory_info().rss)
        right = sum(
            all(any(math.isclose(norm, shown, rel_tol=1e-6) for shown in answer.result()) for norm in norms)
            for norms, answer in zip(expected, answers)
        )
        print(f"{VISITORS} visitors at once: {right} of {VISITS} pages right, in {time.monotonic() - start:.0f} s")
        print(f"server memory: {peak / 1e6:.0f} MB at its peak, {process.memory_info().rss / 1e6:.0f} MB at the end")
        print("Targets: every page right, and 900 MB")


if __name__ == "__main__":
    main()
