"""Products of series with lagged weights, by FFT."""

import numpy as np
from scipy.fft import next_fast_len

from gpupca.backend import CPU, Array, Device


def slid(device: Device, series: Array, weights: Array, shift: int) -> Array:
    """out[t, m] = Σ series[t + l shift, c] weights[m, l, c], for each t with a whole window."""
    xp, size = device.xp, next_fast_len(len(series), real=True)
    rows = len(series) - (weights.shape[1] - 1) * shift
    spectra, out = xp.fft.rfft(series.T, size), xp.empty((len(weights), rows))
    for mode, own in enumerate(weights):
        total = 0
        for columns in device.spans(len(spectra), 16 * size):
            kernels = _spectra(device, own[:, columns], shift, size)
            total = total + (spectra[columns] * kernels.conj()).sum(axis=0)
        out[mode] = xp.fft.irfft(total, size)[:rows]
    return out.T


def spread_back(scores: np.ndarray, weights: np.ndarray, shift: int, length: int) -> np.ndarray:
    """The adjoint of `slid`, on the host: `length` samples x the columns of `weights`."""
    size, out = next_fast_len(length, real=True), np.zeros((weights.shape[2], length))
    spectra = np.fft.rfft(scores.T.astype(float), size)
    for columns in CPU.spans(len(out), 16 * size) if len(weights) else ():
        total = sum(
            spectrum * _spectra(CPU, own[:, columns], shift, size)
            for spectrum, own in zip(spectra, weights, strict=True)
        )
        out[columns] = np.fft.irfft(total, size)[:, :length]
    return out.T


def _spectra(device: Device, weights: Array, shift: int, size: int) -> Array:
    """Of each column of `weights`, with its entries `shift` apart."""
    spaced = device.xp.zeros((weights.shape[1], size))
    spaced[:, : len(weights) * shift : shift] = weights.T
    return device.xp.fft.rfft(spaced)
