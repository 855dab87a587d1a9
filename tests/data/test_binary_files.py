import gzip
import io
import pickle
import struct
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

import hermfast as hf

IDX_CODES = {"u1": 8, "i1": 9, "i2": 11, "i4": 12, "f4": 13, "f8": 14}
SAMPLE = np.arange(24, dtype=np.int16).reshape(4, 6)


def idx(array):
    head = struct.pack(
        f">HBB{array.ndim}I", 0, IDX_CODES[array.dtype.str[1:]], array.ndim, *array.shape
    )
    return head + array.astype(array.dtype.newbyteorder(">")).tobytes()


def saved(save, *arrays, **named):
    file = io.BytesIO()
    save(file, *arrays, **named)
    return file.getvalue()


WRITERS = {
    "idx": idx,
    "idx.gz": lambda array: gzip.compress(idx(array), mtime=0),
    "npy": lambda array: saved(np.save, array),
    "fortran": lambda array: saved(
        np.save, np.asfortranarray(array).astype(array.dtype.newbyteorder())
    ),
    "npz": lambda array: saved(np.savez_compressed, x=array),
}


@given(
    arrays(st.sampled_from(list(IDX_CODES)), array_shapes(min_side=0)),
    st.sampled_from(list(WRITERS)),
)
def test_every_format_and_dtype_is_read_by_content(read, array, form):
    np.testing.assert_array_equal(read(WRITERS[form](array)), array, strict=True)


@settings(max_examples=1000)
@given(st.sampled_from(list(WRITERS)), st.floats(0, 0.999), st.integers(0, 255))
def test_damage_gives_our_error_or_the_right_array(read, form, place, flip):
    content = bytearray(WRITERS[form](SAMPLE))
    position = int(place * len(content))
    content[position] ^= flip
    try:
        outcome = read(content if flip else content[:position])
    except ValueError as error:
        outcome = str(error)
    if isinstance(outcome, str):
        assert "data.bin: " in outcome
    elif form in ("idx.gz", "npz"):
        np.testing.assert_array_equal(outcome, SAMPLE, strict=True)
    else:  # with no checksum, a changed value or type code cannot be known
        assert flip
        assert outcome.shape == SAMPLE.shape


def test_cifar(read):
    records = np.random.default_rng(0).integers(0, 256, (3, 3073), np.uint8)
    records[:, 0], records[0, :4] = [0, 9, 4], [0, 0, 8, 1]  # which also starts like IDX
    np.testing.assert_array_equal(read(records.tobytes()), records[:, 1:].reshape(3, 3, 32, 32))
    assert read(records.tobytes(), name="labels").tolist() == [0, 9, 4]
    with pytest.raises(ValueError, match="nor a whole IDX"):
        read(records.tobytes()[3073:-1])


def test_choosing_arrays_and_columns(read):
    both = saved(np.savez, x=SAMPLE, y=SAMPLE[0])
    np.testing.assert_array_equal(read(both, name="x", columns=[5, 0]), SAMPLE[:, [5, 0]])
    with pytest.raises(ValueError, match=r"x, y.* name="):
        read(both)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (idx(SAMPLE)[:-1], "48 bytes, but 47 follow"),
        (
            struct.pack(">HBBII", 0, 8, 2, 10**6, 10**7) + b"abc",
            "10,000,000,000,000 bytes, but 3 follow",
        ),
        (
            saved(np.save, SAMPLE).replace(b"(4, 6), }" + b" " * 9, b"(4000000000, 6), }"),
            "but 48 follow",
        ),
        (b"\n<!DOCTYPE html><p>404", "an HTML or XML page"),
        (gzip.compress(b"1,2\n")[:-3], "gzip data are damaged"),
        (pickle.dumps([1]), "a Python pickle"),
        (saved(np.save, np.array([{}])), "would need unpickling"),
        (saved(np.savez, np.array([1j])), "real numbers"),
        (b"", "no table of numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize("form", ["idx", "idx.gz", "npz"])
def test_the_limit_is_checked_before_allocating_and_can_be_raised(tmp_path, form):
    path = tmp_path / "large"
    path.write_bytes(WRITERS[form](np.zeros(40_000_000, np.uint8)))
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"limit of 30,000,000.*raise it with max_bytes"):
        hf.read_array(path, max_bytes=30_000_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8_000_000
    assert hf.read_array(path, max_bytes=41_000_000).shape == (40_000_000,)
