// EM for Armadillo's gmm_full and gmm_diag, callable through ctypes.
// A row-major array of rows is Armadillo's column-major matrix of samples, so nothing is copied.

#include <armadillo>

namespace {

template <class Model>
bool iterate(Model& model, const arma::mat& samples, long n_iterations, double* seconds) {
    bool succeeded = true;
    auto learn = [&](arma::uword em_steps) {
        arma::wall_clock clock;
        clock.tic();
        succeeded &= model.learn(samples, model.n_gaus(), arma::eucl_dist, arma::keep_existing, 0,
                                 em_steps, 1e-10, false);
        return clock.toc();
    };
    for (long i = 0; i < n_iterations; ++i) {
        // A call without EM steps measures the set-up, which is left out.
        const double set_up = learn(0);
        seconds[i] = learn(1) - set_up;
    }
    return succeeded;
}

}  // namespace

extern "C" const char* armadillo_version() {
    static const std::string version = arma::arma_version::as_string();
    return version.c_str();
}

// Updates `means` in place, and returns whether every iteration succeeded.
extern "C" int run_em(double* rows, long n, long d, long k, long full, double* weights,
                      double* means, double* covariances, long n_iterations, double* seconds) {
    const arma::mat samples(rows, d, n, false, true);
    arma::mat centres(means, d, k, false, true);
    auto run = [&](auto model, const auto& start) {
        model.set_params(centres, start, arma::rowvec(weights, k));
        const bool succeeded = iterate(model, samples, n_iterations, seconds);
        centres = model.means;
        return succeeded;
    };
    return full ? run(arma::gmm_full(), arma::cube(covariances, d, d, k))
                : run(arma::gmm_diag(), arma::mat(covariances, d, k));
}
