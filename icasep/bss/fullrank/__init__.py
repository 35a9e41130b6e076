"""The full-rank spatial covariance model (Duong, Vincent and Gribonval 2010).

    x(t, f) ~ N(0, S),   S = N(f) + sum_k v_k(t, f) R_k(f)

Sources may outnumber the channels. A fit stores the spatial covariances R and the noise covariance
N. The source variances v depend on the signal, and are estimated wherever the model is applied.
A cell is one (bin, frame) element of the STFT.
"""
