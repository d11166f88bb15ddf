"""CUDA kernels, for things that CuPy does at a fraction of the card's speed."""

NAMES = [
    f"{kernel}<{number}>"
    for kernel in ("column_squares", "solve_positive", "invert_factored")
    for number in ("float", "double")
]

SOURCE = r"""
template <typename T>
__global__ void column_squares(const T* values, long long rows, long long columns,
                               long long row_step, long long column_step, long long runs,
                               double* sums) {
    long long thread = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (thread >= runs * columns) return;
    // Neighbouring threads read neighbouring values, in either memory order.
    bool by_rows = column_step <= row_step;
    long long column = by_rows ? thread % columns : thread / runs;
    long long run = by_rows ? thread / columns : thread % runs;
    const T* line = values + column * column_step;
    double sum = 0;
    #pragma unroll 8
    for (long long row = run; row < rows; row += runs) {
        double value = line[row * row_step];
        sum += value * value;
    }
    sums[run * columns + column] = sum;
}

// One thread for each system, by Cholesky factorisation in place. Systems lie along the last axis.
template <typename T>
__global__ void solve_positive(T* packed, T* right, long long size, long long count, T least) {
    long long system = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (system >= count) return;
    auto upper = [=](int i, int j) -> T& {
        return packed[(i * size - i * (i + 1) / 2 + j) * count + system];
    };
    T* x = right + system;
    for (int i = 0; i < size; i++) {
        T inverse = 0;
        for (int j = i; j < size; j++) {
            T value = upper(i, j);
            for (int p = 0; p < i; p++) value -= upper(p, i) * upper(p, j);
            if (j == i && value > least * upper(i, i)) inverse = 1 / sqrt(value);
            upper(i, j) = j == i ? inverse : value * inverse;
        }
        T value = x[i * count];
        for (int p = 0; p < i; p++) value -= upper(p, i) * x[p * count];
        x[i * count] = value * inverse;
    }
    for (int i = size - 1; i >= 0; i--) {
        T value = x[i * count];
        for (int j = i + 1; j < size; j++) value -= upper(i, j) * x[j * count];
        x[i * count] = value * upper(i, i);
    }
}

// The inverses, from the factors that solve_positive leaves, whose diagonals are reciprocals.
template <typename T>
__global__ void invert_factored(const T* factors, T* inverses, long long size, long long count) {
    long long system = blockIdx.x * (long long)blockDim.x + threadIdx.x;
    if (system >= count) return;
    auto at = [=](int i, int j) { return (i * size - i * (i + 1) / 2 + j) * count + system; };
    for (int i = size - 1; i >= 0; i--) {
        T reciprocal = factors[at(i, i)];
        for (int j = size - 1; j >= i; j--) {
            T value = j == i ? reciprocal : 0;
            for (int p = i + 1; p < size; p++)
                value -= factors[at(i, p)] * inverses[p < j ? at(p, j) : at(j, p)];
            inverses[at(i, j)] = value * reciprocal;
        }
    }
}
"""
