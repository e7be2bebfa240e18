# GitHub's client, and HTTP/2 for the server in tests/credentials. The other clients come from e2e-programs.sh and
# e2e-toolchains.sh.
packages gh python3-h2
