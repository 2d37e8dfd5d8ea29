"""Times compilations with NVIDIA's cuda.core and its cache, for the benchmarks in compiling.rs.

Each line of input is a request in JSON. The answer is a line with the nanoseconds that it took.
"""

import json
import sys
import time

from cuda.core import ObjectCode, Program, ProgramOptions
from cuda.core.utils import FileStreamProgramCache, make_program_cache_key


def compile_cached(source: str, arch: str, folders: list[str], cache_folder: str) -> ObjectCode:
    """Compiles `source` to a cubin, or loads it from the cache. `folders` are include paths."""
    options = ProgramOptions(arch=arch, include_path=folders or None)
    with FileStreamProgramCache(cache_folder) as cache:
        if not folders:
            return Program(source, "c++", options=options).compile("cubin", cache=cache)
        # With include paths, the cache needs a digest of the headers from its caller. A constant
        # digest is used here, so cuda.core spends no time on checking headers.
        key = make_program_cache_key(
            code=source, code_type="c++", options=options, target_type="cubin", extra_digest=b"same"
        )
        if (cubin := cache.get(key)) is not None:
            return ObjectCode.from_cubin(cubin)
        code = Program(source, "c++", options=options).compile("cubin")
        cache[key] = code
        return code


def main() -> None:
    for line in sys.stdin:
        request = json.loads(line)
        start = time.perf_counter_ns()
        compile_cached(request["source"], request["arch"], request["folders"], request["cache"])
        print(time.perf_counter_ns() - start, flush=True)


if __name__ == "__main__":
    main()
