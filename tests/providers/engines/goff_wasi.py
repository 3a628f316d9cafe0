"""GO Feature Flag's own engine, run by the interpreter that has its provider and wasmtime.

As a script, it reads a JSON list of requests and writes the list of answers.
"""

import json
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import wasmtime


class Engine:
    def __init__(self):
        package = Path(find_spec("gofeatureflag_python_provider").origin).parent
        [binary] = package.glob("wasm/*.wasi")
        self.runtime = wasmtime.Engine()
        self.module = wasmtime.Module.from_file(self.runtime, str(binary))
        self.restart()

    def restart(self):
        linker = wasmtime.Linker(self.runtime)
        linker.define_wasi()
        self.store = wasmtime.Store(self.runtime)
        self.store.set_wasi(wasmtime.WasiConfig())
        self.exports = dict(linker.instantiate(self.store, self.module).exports(self.store).items())
        with suppress(wasmtime.ExitTrap):
            self.exports["_start"](self.store)

    def evaluate(self, key, flag, context, enrichment=None):
        settings = {"defaultSdkValue": None, "evaluationContextEnrichment": enrichment}
        request = {"flagKey": key, "flag": flag, "evalContext": context, "flagContext": settings}
        data, store, exports = json.dumps(request).encode(), self.store, self.exports
        address = exports["malloc"](store, len(data) + 1)
        exports["memory"].write(store, data + b"\0", address)
        start, length = divmod(exports["evaluate"](store, address, len(data)), 2**32)
        answer = exports["memory"].read(store, start, start + length)
        exports["free"](store, address)
        return json.loads(answer)


def main():
    engine, answers = Engine(), []
    for request in json.load(sys.stdin):
        try:
            answers.append(engine.evaluate(*request))
        except wasmtime.Trap:  # This build cannot recover from a panic, as the relay proxy does.
            answers.append(None)
            engine.restart()
    json.dump(answers, sys.stdout)


if __name__ == "__main__":
    main()
