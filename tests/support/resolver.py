"""A resolver that takes the place of the C library's, so that no lookup leaves this machine.

Every name is the loopback address, but a name that starts with `hangs` gets no answer.
"""

import shutil
import subprocess

import pytest

_SOURCE = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int getaddrinfo(const char *name, const char *port, const struct addrinfo *hints, struct addrinfo **found) {
    if (name && !strncmp(name, "hangs", 5)) {
        FILE *asked = fopen(getenv("HANGING_LOOKUPS"), "a");
        fprintf(asked, "%s\n", name);
        fclose(asked);
        for (;;) pause();
    }
    __typeof__(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    return real("127.0.0.1", port, hints, found);
}
"""


class Resolver:
    """A process uses it if it starts as a new program, with the variables in `env`."""

    def __init__(self, folder):
        if not shutil.which("cc"):
            pytest.skip("the tests' resolver needs a C compiler")
        library, self._asked = folder / "resolver.so", folder / "hanging-lookups"
        command = ["cc", "-shared", "-fPIC", "-o", library, "-x", "c", "-", "-ldl"]
        subprocess.run(command, input=_SOURCE, text=True, check=True)
        self._asked.touch()
        self.env = {"LD_PRELOAD": str(library), "HANGING_LOOKUPS": str(self._asked)}

    def hanging(self):
        """The name of each lookup that hangs."""
        return self._asked.read_text().split()
