# BOSS DR12 P_ℓ(k) and post-reconstruction ξ_ℓ(s), as in Chen, Vlah & White (2022, arXiv:2110.05530).
# The windows are approximate: they have no wide-angle terms and no integral constraint.
likelihoods:
  - full-shape:
      covariance: data:boss_chen22/cov_joint_NGCSGCXi_z1.dat.gz
      shared: {z: 0.38, fiducial: 0.31, range: [0.02, 0.20]}
      samples:
        - name: ngc_z1
          data: data:boss_chen22/pk_NGC_z1.dat
          basis: sigma8
          window:
            matrix: data:boss_chen22/approx_window_matrices.npz:W_NGC_z1
            k: data:boss_chen22/approx_window_matrices.npz:k_theory
        - name: sgc_z1
          data: data:boss_chen22/pk_SGC_z1.dat
          basis: sigma8
          window:
            matrix: data:boss_chen22/approx_window_matrices.npz:W_SGC_z1
            k: data:boss_chen22/approx_window_matrices.npz:k_theory
        - name: xi_z1
          data: data:boss_chen22/z1.xi
          model: recon
          space: s
          range: [80, 130]
          bin_width: 5
          broadband: {0: 0.05, -1: 5}
  - full-shape:
      covariance: data:boss_chen22/cov_joint_NGCSGCXi_z3.dat.gz
      shared: {z: 0.61, fiducial: 0.31, range: [0.02, 0.20]}
      samples:
        - name: ngc_z3
          data: data:boss_chen22/pk_NGC_z3.dat
          basis: sigma8
          window:
            matrix: data:boss_chen22/approx_window_matrices.npz:W_NGC_z3
            k: data:boss_chen22/approx_window_matrices.npz:k_theory
        - name: sgc_z3
          data: data:boss_chen22/pk_SGC_z3.dat
          basis: sigma8
          window:
            matrix: data:boss_chen22/approx_window_matrices.npz:W_SGC_z3
            k: data:boss_chen22/approx_window_matrices.npz:k_theory
        - name: xi_z3
          data: data:boss_chen22/z3.xi
          model: recon
          space: s
          range: [80, 130]
          bin_width: 5
          broadband: {0: 0.05, -1: 5}
parameters:
  H0: {uniform: [60, 80]}
  omegam: {uniform: [0.2, 0.4]}
  logA: {uniform: [1.61, 3.91]}
  ombh2: 0.02242
  ns: 0.9665
plot: [omegam, H0, sigma8]
