"""Runs probes in child processes: a fault spoils a GPU's context, and a hang never returns."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

from probing import catalog, driver
from probing.probe import Fault

START_SECONDS = 120
PROBE_SECONDS = 10


class NoDeviceError(Exception):
    pass


def _serve(names, on_gpu, pipe):
    probes = catalog.get_probes()
    try:
        device = driver.open_gpu() if on_gpu else driver.open_emulator()
    except RuntimeError as error:
        return pipe.send(Fault(str(error)))
    pipe.send(device.name)
    for name in names:
        answer = driver.run(device, probes[name])
        pipe.send(answer)
        if on_gpu and isinstance(answer, Fault):
            return None


def _receive(pipe, seconds):
    try:
        return pipe.recv() if pipe.poll(seconds) else Fault(f"no answer in {seconds} s")
    except EOFError:
        return Fault("the process died")


def _run_share(probes, on_gpu):
    context = multiprocessing.get_context("spawn")
    device, answers = None, {}
    while remaining := probes[len(answers) :]:
        ours, theirs = context.Pipe(duplex=False)
        child = context.Process(target=_serve, args=([p.name for p in remaining], on_gpu, theirs))
        child.start()
        theirs.close()
        try:
            device = _receive(ours, START_SECONDS)
            if isinstance(device, Fault):
                raise NoDeviceError(device.message)
            for probe in remaining:
                answer = answers[probe.key] = _receive(ours, PROBE_SECONDS)
                if isinstance(answer, Fault) and (on_gpu or not answer.is_reported):
                    break
        finally:
            child.kill()
            child.join()
    return device, answers


def run_all(probes, on_gpu):
    """The device's name, and its answers by the probes' keys."""
    count = min(os.cpu_count() or 1, 6) if on_gpu else 1
    with ThreadPoolExecutor(count) as pool:
        shares = list(pool.map(lambda i: _run_share(probes[i::count], on_gpu), range(count)))
    answers = {key: answer for _, share in shares for key, answer in share.items()}
    return shares[0][0], {probe.key: answers[probe.key] for probe in probes}
