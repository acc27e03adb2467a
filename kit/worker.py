"""Runs a family's cases in a child process, which is replaced if one hangs or crashes."""

import contextlib
import multiprocessing
import traceback

START_SECONDS = 90


def serve(pipe, family, emulate):
    """Sends the names of the cases, and then the result of each one that is asked for."""
    import cases
    import truchet

    found = {case.name: case for case in cases.load_family(family).get_cases(emulate)}
    pipe.send({name: case.tuning_seconds for name, case in found.items()})
    with truchet.emulate(sms=4, strict=True) if emulate else contextlib.nullcontext():
        while True:
            case = found[pipe.recv()]
            try:
                pipe.send(cases.run_case(case, "cpu" if emulate else "cuda"))
            except Exception as error:
                message = f"{type(error).__name__}: {error}"
                pipe.send({"status": "error", "message": message, "trace": traceback.format_exc()})


class Worker:
    def __init__(self, family, emulate):
        self._arguments = family, emulate
        self._process = None

    def start(self):
        """Returns the names of the cases, and their `tuning_seconds`."""
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=serve, args=(theirs, *self._arguments), daemon=True)
        self._process.start()
        theirs.close()
        return self._receive(START_SECONDS)

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.join(10)
            self._process = None

    def run(self, name, seconds):
        try:
            if not self._process:
                self.start()
            self._pipe.send(name)
            result = self._receive(seconds)
        except OSError as error:
            result = describe_failure(error)
        # After a fault, CUDA refuses all further work in a process.
        if result["status"] not in ("ok", "wrong"):
            self.stop()
        return result

    def _receive(self, seconds):
        if not self._pipe.poll(seconds):
            raise TimeoutError(f"no result after {seconds:.0f} s")
        try:
            return self._pipe.recv()
        except EOFError:
            self._process.join(10)
            status = self._process.exitcode
            raise ChildProcessError(f"the child process ended with status {status}") from None


def describe_failure(error):
    return {"status": "hang" if isinstance(error, TimeoutError) else "crash", "message": str(error)}
