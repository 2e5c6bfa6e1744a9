"""The local shape of a point cloud, from the covariances of points and of groups of them.

A covariance is a row xx, yy, zz, xy, xz, yz. Sums run on offsets from a near point, so that map
coordinates lose nothing.
"""

import numpy as np

from .runtime import Array, kernel
from .threads import in_parallel

_ROW, _COLUMN = (0, 1, 2, 0, 0, 1), (0, 1, 2, 1, 2, 2)


def local_shapes(points: Array, neighbors: Array, near: int) -> Array:
    """For each point and its `neighbors`, a row of `shapes` and two more columns.

    They are its mean distance to the first `near`, and the upward part of its offset from their
    plane.
    """
    out = np.empty((len(points), 8), np.float32)
    in_parallel(lambda i, j: _local(points, neighbors, near, i, j, out), len(points), 150)
    return out


def shapes(covariance: Array) -> Array:
    """The deviation along each principal axis, the largest first, and then the unit normal.

    The normal is the last axis, and does not point down.
    """
    out = np.empty((len(covariance), 6), np.float32)
    in_parallel(lambda i, j: _shapes(covariance[i:j], out[i:j]), len(out), 80)
    return out


def likeness(rows: Array, pairs: Array, size: Array, length: Array) -> Array:
    """The scores of `points.untrained`, which lays out the rows and gives the formula."""
    (u, v), out = pairs, np.empty(len(length), np.float32)
    in_parallel(
        lambda i, j: _likeness(rows, size, u[i:j], v[i:j], length[i:j], out[i:j]), len(u), 15
    )
    return out


@kernel
def _likeness(rows: Array, size: Array, u: Array, v: Array, length: Array, out: Array) -> None:
    one, two = np.float32(1), np.float32(2)
    for e in range(len(u)):
        i, j = np.uint64(u[e]), np.uint64(v[e])
        m, n = np.float32(size[i]), np.float32(size[j])
        share, scale = n / (m + n), two / (rows[i, 3] + rows[j, 3])
        x, y = (rows[i, 0] - rows[j, 0]) * scale, (rows[i, 1] - rows[j, 1]) * scale
        z = (rows[i, 2] - rows[j, 2]) * scale
        apart = np.float32(0.0005) * (x * x + y * y + z * z) + np.float32(0.15) * z * z
        root = np.sqrt(two)
        for c, product in enumerate(
            (x * x, y * y, z * z, root * x * y, root * x * z, root * y * z)
        ):
            a, b = rows[i, 4 + c], rows[j, 4 + c]
            apart += product * (a + share * (b - a)) + (a - b) * (a - b) / two
        for c in range(10, rows.shape[1]):
            difference = rows[i, np.uint64(c)] - rows[j, np.uint64(c)]
            apart += difference * difference
        mass = m * share
        cost = apart * np.sqrt(mass * np.sqrt(mass) / np.float32(length[e]))
        out[e] = one / (one + np.sqrt(np.sqrt(cost))) if cost >= 0 else np.float32(0)


@kernel
def lowest_around(values: Array, u: Array, v: Array, hops: int) -> Array:
    """The least value within that many hops of each node."""
    for _ in range(hops):
        before, values = values, values.copy()
        for e in range(len(u)):
            a, b = np.uint64(u[e]), np.uint64(v[e])
            values[a], values[b] = min(values[a], before[b]), min(values[b], before[a])
    return values


@kernel
def summed_lengths(points: Array, u: Array, v: Array, group: Array, count: int) -> Array:
    """The total length of the edges in each group. Group -1 is left out."""
    sums = np.zeros(count, np.float32)
    for e in range(len(u)):
        if group[e] >= 0:
            a, b = points[np.uint64(u[e])], points[np.uint64(v[e])]
            square = (a[0] - b[0]) ** 2 + (a[1] - b[1]) ** 2 + (a[2] - b[2]) ** 2
            sums[np.uint64(group[e])] += min(np.sqrt(square), 1e17)
    return sums


@kernel
def group_moments(points: Array, group: Array, weight: Array, count: int) -> tuple[Array, Array]:
    """The weighted mean and covariance of the points of each group."""
    sums = np.zeros((count, 13))  # a first point, the weight, and the sums of offsets and products
    for i in range(len(points)):
        row, w = sums[np.uint64(group[i])], weight[i]
        if row[3] == 0:
            row[0], row[1], row[2] = points[i, 0], points[i, 1], points[i, 2]
        _add(row, w, points[i, 0] - row[0], points[i, 1] - row[1], points[i, 2] - row[2])
    return _finish(sums)


@kernel
def widen_moments(
    mean: Array, covariance: Array, weight: Array, u: Array, v: Array
) -> tuple[Array, Array]:
    """The moments of each group together with its neighbours."""
    sums = np.zeros((len(mean), 13))
    for i in range(len(mean)):
        sums[i, 0], sums[i, 1], sums[i, 2], sums[i, 3] = (
            mean[i, 0],
            mean[i, 1],
            mean[i, 2],
            weight[i],
        )
        for c in range(6):
            sums[i, 7 + c] = weight[i] * covariance[i, c]
    for e in range(len(u)):
        for a, b in ((np.uint64(u[e]), np.uint64(v[e])), (np.uint64(v[e]), np.uint64(u[e]))):
            row, w = sums[a], weight[b]
            _add(row, w, mean[b, 0] - row[0], mean[b, 1] - row[1], mean[b, 2] - row[2])
            for c in range(6):
                row[7 + c] += w * covariance[b, c]
    return _finish(sums)


@kernel
def _add(row: Array, weight: float, x: float, y: float, z: float) -> None:
    for c, value in enumerate((1.0, x, y, z, x * x, y * y, z * z, x * y, x * z, y * z)):
        row[3 + c] += weight * value


@kernel
def _finish(sums: Array) -> tuple[Array, Array]:
    mean, covariance = np.empty((len(sums), 3)), np.empty((len(sums), 6))
    for i in range(len(sums)):
        share = 1 / max(sums[i, 3], 1e-300)
        offset = sums[i, 4] * share, sums[i, 5] * share, sums[i, 6] * share
        for c in range(3):
            mean[i, c] = sums[i, c] + offset[c]
        for c in range(6):
            covariance[i, c] = sums[i, 7 + c] * share - offset[_ROW[c]] * offset[_COLUMN[c]]
    return mean, covariance


@kernel
def _local(points: Array, neighbors: Array, near: int, start: int, stop: int, out: Array) -> None:
    share = 1 / (neighbors.shape[1] + 1)
    for i in range(start, stop):
        sx = sy = sz = xx = yy = zz = xy = xz = yz = distance = 0.0
        px, py, pz = points[i, 0], points[i, 1], points[i, 2]
        for rank in range(neighbors.shape[1]):
            j = np.uint64(neighbors[i, rank])
            x, y, z = points[j, 0] - px, points[j, 1] - py, points[j, 2] - pz
            sx, sy, sz = sx + x, sy + y, sz + z
            xx, yy, zz = xx + x * x, yy + y * y, zz + z * z
            xy, xz, yz = xy + x * y, xz + x * z, yz + y * z
            if rank < near:
                distance += np.sqrt(x * x + y * y + z * z)
        sx, sy, sz = sx * share, sy * share, sz * share
        xx, yy, zz = xx * share - sx * sx, yy * share - sy * sy, zz * share - sz * sz
        xy, xz, yz = xy * share - sx * sy, xz * share - sx * sz, yz * share - sy * sz
        for c, value in enumerate(_axes(xx, yy, zz, xy, xz, yz)):
            out[i, c] = value
        out[i, 6] = distance / max(near, 1)
        out[i, 7] = -(sx * out[i, 3] + sy * out[i, 4] + sz * out[i, 5]) * out[i, 5]


@kernel
def _shapes(covariance: Array, out: Array) -> None:
    for i in range(len(out)):
        m = covariance[i]
        for c, value in enumerate(_axes(m[0], m[1], m[2], m[3], m[4], m[5])):
            out[i, c] = value


@kernel
def _axes(xx: float, yy: float, zz: float, xy: float, xz: float, yz: float) -> tuple[float, ...]:
    """Eigenvalues by the cosine rule for cubics, and the normal from the adjugate matrix."""
    trace = xx + yy + zz
    if not trace > 1e-300:
        return 0.0, 0.0, 0.0, 0.0, 0.0, 1.0
    s = 1 / trace
    # A slight flattening gives a line the normal that is nearest to the vertical.
    a, b, c = xx * s - 1 / 3 + 1e-6, yy * s - 1 / 3 + 0.999e-6, zz * s - 1 / 3 - 1.999e-6
    d, e, f = xy * s, xz * s, yz * s
    p = np.sqrt((a * a + b * b + c * c + 2 * (d * d + e * e + f * f)) / 6) + 1e-30
    determinant = a * (b * c - f * f) - d * (d * c - e * f) + e * (d * f - e * b)
    cosine = np.cos(np.arccos(min(max(determinant / (2 * p * p * p), -1.0), 1.0)) / 3)
    high = 2 * p * cosine
    low = -p * (cosine + np.sqrt(3 * max(1 - cosine * cosine, 0.0)))
    a, b, c = a - low, b - low, c - low
    aa, bb, cc = b * c - f * f, a * c - e * e, a * b - d * d
    ab, ac, bc = e * f - d * c, d * f - e * b, d * e - a * f
    x, y, z = (ac, bc, cc) if cc >= max(aa, bb) else (aa, ab, ac) if aa >= bb else (ab, bb, bc)
    length = np.sqrt(x * x + y * y + z * z)
    if length < 1e-30:
        x, y, z, length = 0.0, 0.0, 1.0, 1.0
    length = -length if z < 0 else length
    return (
        np.sqrt(trace * (1 / 3 + high)),
        np.sqrt(trace * max(1 / 3 - high - low, 0.0)),
        np.sqrt(trace * max(1 / 3 + low, 0.0)),
        x / length,
        y / length,
        z / length,
    )
