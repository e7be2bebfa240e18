# What packages/apt.sh builds, signs and serves its repository with.
packages gcc libc6-dev gnupg pkg-config python3
