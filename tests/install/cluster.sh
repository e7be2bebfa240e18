# A one-node Kubernetes, a builder for the image, and the Python client's environment.
# shellcheck source=/dev/null
for needed in e2e-containers e2e-docker lint-python; do source "$(dirname "$0")/install/$needed.sh"; done
packages buildah containernetworking-plugins openssl
if [ ! -e "$tools/cluster/installed" ]; then
    command -v micromamba > /dev/null || { echo "install micromamba, which fetches Kubernetes" >&2; exit 1; }
    rm -rf "$tools/cluster"
    micromamba create --quiet --yes --prefix "$tools/cluster" --channel conda-forge \
        kubernetes-{server,node,client}=1.34.3 kubernetes-helm=4.2.0 etcd=3.4.16 coredns=1.8.4
    touch "$tools/cluster/installed"
fi
