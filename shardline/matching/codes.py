"""A keypoint's code: 64 bits that no change of size, angle, handedness or contrast alters.

The picture is sampled on rings around the keypoint, and the rings are turned and mirrored to a
standard pose. The bits are the signs of their lowest frequencies.
"""

import cv2
import numpy as np

REACH = 7
"""The radius of the outermost ring, in units of the keypoint's size."""
_SPOKES, _HARMONICS = 24, 8
_ANGLES = 2 * np.pi * np.arange(_SPOKES) / _SPOKES
_OFFSETS = np.outer(np.arange(1, REACH + 1), np.exp(1j * _ANGLES)).ravel()
# From a keypoint's x, y and size to the x and y of all its samples.
_TO_SAMPLES = np.vstack([np.tile(np.eye(2), len(_OFFSETS)), _OFFSETS.view(float)]).astype("f4")


def _frequencies() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The matrix from samples to the frequencies that are needed, and the harmonic of each.

    Also which 64 of their real and imaginary parts make a code.
    """
    radial = np.cos(np.pi * np.outer(np.arange(REACH) + 0.5, np.arange(REACH)) / REACH)
    around = np.exp(-1j * np.outer(_ANGLES, np.arange(_HARMONICS)))
    waves = np.einsum("rk,sm->mrsk", radial, around).reshape(_HARMONICS, len(_OFFSETS), -1)
    # In photos, near samples are alike. Allowing for that makes each bit tell something new.
    apart = np.abs(_OFFSETS[:, None] - _OFFSETS)
    alike = np.exp(-np.hypot(apart, 2) / 8) + 0.02 * np.eye(len(apart))
    mixing = np.linalg.cholesky((waves.conj().mT @ alike @ waves).real)
    waves = np.hstack(list(waves @ np.linalg.inv(mixing).mT))
    harmonic, ripple, imaginary = np.indices((_HARMONICS, REACH, 2)).reshape(3, -1)
    # These parts are always zero, tell only the brightness, or are fixed by the standard pose.
    idle = ((harmonic == 0) & (imaginary == 1)) | ((ripple == 0) & (harmonic + 1 - imaginary <= 2))
    order = np.argsort(harmonic + 1.3 * ripple, kind="stable")
    wave, is_imaginary = np.divmod(order[~idle[order]][:64], 2)
    needed, place = np.unique([REACH, 2 * REACH, *wave], return_inverse=True)
    matrix = np.ascontiguousarray(waves[:, needed], np.complex64).view(np.float32)
    return matrix, needed // REACH, 2 * place[2:] + is_imaginary


_WAVES, _HARMONIC_OF, _PARTS = _frequencies()
_FIRST, _SECOND = np.searchsorted(_HARMONIC_OF, (1, 2))
_MIRRORED = np.packbits(_PARTS % 2, bitorder="little").view("<u8")


def describe(picture: np.ndarray, spots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The code [K] of each spot [K,3] (x, y, size), and the axes [K,2,2] of its standard pose."""
    places = (spots.astype(np.float32) @ _TO_SAMPLES).reshape(len(spots), -1, 2)
    samples = cv2.remap(picture, places, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    spectrum = (samples @ _WAVES).view(np.complex64)
    # The first harmonic points to the bright side. The second then leans left or right of it.
    turn = np.exp(-1j * np.angle(spectrum[:, _FIRST]))
    powers = np.vander(turn, _HARMONICS, increasing=True).astype(np.complex64)
    spectrum *= powers.take(_HARMONIC_OF, axis=1)
    is_mirrored = spectrum[:, _SECOND].imag < 0
    bits = (spectrum.view(np.float32) > 0).take(_PARTS, axis=1)
    codes = np.packbits(bits, bitorder="little").view("<u8") ^ is_mirrored * _MIRRORED
    hand = np.where(is_mirrored, np.float32(-1), np.float32(1))
    axes = np.array([[turn.real, -hand * turn.imag], [turn.imag, hand * turn.real]])
    return codes, axes.transpose(2, 0, 1)
