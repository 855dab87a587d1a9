"""The random stream as docs/formats.md defines it, in Python integers."""

import math

import numpy as np

MASK = 0xFFFFFFFF


def philox(counter, key):
    counter, key = list(counter), list(key)
    for _ in range(10):
        high0, low0 = divmod(0xD2511F53 * counter[0], 2**32)
        high1, low1 = divmod(0xCD9E8D57 * counter[2], 2**32)
        counter = [high1 ^ counter[1] ^ key[0], low1, high0 ^ counter[3] ^ key[1], low0]
        key = [(key[0] + 0x9E3779B9) & MASK, (key[1] + 0xBB67AE85) & MASK]
    return counter


def word(key, index, purpose=0):
    block, position = divmod(index, 4)
    counter = (block & MASK, block >> 32, key.replica, key.purpose + purpose)
    return philox(counter, (key.value & MASK, key.value >> 32))[position]


def box_muller(radius_word, angle_word):
    radius = math.sqrt(-2 * math.log((radius_word + 0.5) / 2**32))
    angle = 2 * math.pi * (angle_word + 0.5) / 2**32
    return radius * math.cos(angle), radius * math.sin(angle)


def normals(key, rows, columns, start=0, purpose=0):
    def value(index):
        pair = index - index % 2
        return box_muller(word(key, pair, purpose), word(key, pair + 1, purpose))[index % 2]

    flat = range(start * columns, (start + rows) * columns)
    return np.array([value(index) for index in flat]).reshape(rows, columns)


def shuffled_row(key, time, size):
    def mix(h):
        h = (h ^ h >> 16) * 0x85EBCA6B & MASK
        h = (h ^ h >> 13) * 0xC2B2AE35 & MASK
        return h ^ h >> 16

    epoch, value = divmod(time, size)
    base = 2 ** max(3, math.ceil((size - 1).bit_length() / 2))
    while True:
        left, right = divmod(value, base)
        for i in range(8):
            left, right = right, left ^ mix(right ^ word(key, 8 * epoch + i, 0x40000)) % base
        value = left * base + right
        if value < size:
            return value
