# The toolchains and servers that commands are tried with.
packages curl openssl python3 python3-venv python3-pip nodejs npm chromium fakeroot postgresql openssh-client openssh-server
