"""The process in which R runs, through rpy2. It answers calls of the functions in `bridge.R`.

R has a process of its own because it brings its own C++ library and BLAS, which need not agree with
those that NumPy and Arrow have loaded. So this module must import neither.
"""

import os
import sys
from array import array
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import rpy2.rinterface as ri
from rpy2.rinterface_lib import embedded, openrlib

from simstudy.r.values import NULL, Kind, RValue, character

#: By kind: rpy2's class, and the type code of its elements.
_NUMBERS: dict[Kind, tuple[Any, Any]] = {
    "logical": (ri.BoolSexpVector, "i"),
    "integer": (ri.IntSexpVector, "i"),
    "double": (ri.FloatSexpVector, "d"),
    "serialized": (ri.ByteSexpVector, "B"),
}
_KINDS: dict[int, Kind] = {
    ri.RTYPES.LGLSXP: "logical",
    ri.RTYPES.INTSXP: "integer",
    ri.RTYPES.REALSXP: "double",
    ri.RTYPES.STRSXP: "character",
    ri.RTYPES.VECSXP: "list",
}
MANY_TEXTS = 40  # Each text costs rpy2 2 µs, so among more than these a repeated one crosses once.


class Host:
    def __init__(self) -> None:
        options: Any = ("simstudy", "--quiet", "--no-save", "--no-restore")
        embedded.set_initoptions(options)
        ri.initr(interactive=False, _want_setcallbacks=False)
        self._bridge = ri.baseenv["new.env"](parent=ri.baseenv)
        for file in ("bridge.R", "inspection.R"):
            path = ri.StrSexpVector([str(Path(__file__).with_name(file))])
            ri.baseenv["sys.source"](path, envir=self._bridge)
        names = ("oldClass<-", "[", "unserialize", ".row_names_info")
        self._base = {name: ri.baseenv[name] for name in names}
        self._attempt = self._bridge["attempt"]

    def answer(self, request: RValue) -> RValue:
        return self._pack(self._attempt(self._unpack(request)))

    def _unpack(self, value: RValue) -> Any:
        kind, content, attributes = value
        if kind == "NULL":
            return ri.NULL
        if kind == "list":
            made = ri.ListSexpVector([self._unpack(element) for element in content])
        elif kind == "character":
            made = self._unpack_texts(content)
        else:
            vector, code = _NUMBERS[kind]
            made = vector.from_memoryview(memoryview(content).cast(code))
        if kind == "serialized":
            return self._base["unserialize"](made)
        for name, attribute in attributes.items():
            made.do_slot_assign(name, self._unpack(attribute))
        if "class" in attributes:  # only this marks it as an object, for R's generic functions
            made = self._base["oldClass<-"](made, made.do_slot("class"))
        return made

    def _unpack_texts(self, texts: list[str | None]) -> Any:
        if len(texts) <= MANY_TEXTS:
            return ri.StrSexpVector([ri.NA_Character if text is None else text for text in texts])
        positions = {text: position for position, text in enumerate(set(texts), 1)}
        distinct = [ri.NA_Character if text is None else text for text in positions]
        codes = memoryview(array("i", map(positions.__getitem__, texts)))
        return self._base["["](ri.StrSexpVector(distinct), ri.IntSexpVector.from_memoryview(codes))

    def _pack(self, value: Any) -> RValue:
        if value.typeof == ri.RTYPES.NILSXP:
            return NULL
        if (kind := _KINDS.get(value.typeof)) is None:
            serialized = self._bridge["serialized"](ri.ListSexpVector([value]))
            return RValue("serialized", _bytes_of(serialized, "serialized"), {})
        content: Any
        if kind == "list":
            content = [self._pack(value[position]) for position in range(len(value))]
        elif kind == "character":
            content = self._pack_texts(value)
        else:
            content = _bytes_of(value, kind)
        attributes = {name: self._pack_attribute(value, name) for name in value.list_attrs()}
        return RValue(kind, content, attributes)

    def _pack_texts(self, value: Any) -> list[str | None]:
        if len(value) <= MANY_TEXTS:
            return [None if text is ri.NA_Character else text for text in value]
        distinct, codes = self._bridge["distinct_texts"](value)
        texts = [None, *(None if text is ri.NA_Character else text for text in distinct)]
        return [texts[code] for code in array("i", _bytes_of(codes, "integer"))]

    def _pack_attribute(self, value: Any, name: str) -> RValue:
        if name == "names":  # the usual one, which has no attributes to look for
            return character(self._pack_texts(value.do_slot(name)))
        if name == "row.names":  # as R holds them, which shows whether they are automatic
            return self._pack(self._base[".row_names_info"](value, 0))
        return self._pack(value.do_slot(name))


def _bytes_of(vector: Any, kind: Kind) -> bytes:
    start = vector._R_GET_PTR(vector.__sexp__._cdata)
    return openrlib.ffi.buffer(start, len(vector) * array(_NUMBERS[kind][1]).itemsize)[:]


def serve(channel: int) -> None:
    """Answer each request, until the other end closes."""
    os.set_inheritable(channel, False)
    connection, host = Connection(channel), Host()
    while True:
        try:
            request = connection.recv()
        except EOFError:
            return
        connection.send(host.answer(request))


if __name__ == "__main__":
    serve(int(sys.argv[1]))
