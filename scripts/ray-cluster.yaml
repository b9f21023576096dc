# A Ray cluster on hosts of your own, for `ray up scripts/ray-cluster.yaml`. See docs/deployment.md.
# Edit the addresses, the user and the key. Every host needs sshd, rsync, and fedelm in ~/fedelm-venv.
cluster_name: fedelm

provider:
  type: local
  head_ip: 10.0.0.1
  worker_ips: [10.0.0.2, 10.0.0.3, 10.0.0.4]

auth:
  ssh_user: fedelm
  # Ray copies this key to the head, which starts the workers with it. Make one for this cluster alone.
  ssh_private_key: ~/.ssh/fedelm

# This keeps `ray up` from copying your own ~/.ray/auth_token to every host.
# The nodes still demand a token, the one below, whatever this says.
auth_mode: disabled

# Make the token first: mkdir -p ~/.fedelm && (umask 077; openssl rand -hex 32 > ~/.fedelm/token)
file_mounts:
  ~/.fedelm/token: ~/.fedelm/token

setup_commands:
  - chmod 600 ~/.fedelm/token

# `ray down` looks for `ray` in the head's shell.
head_setup_commands:
  - grep -qF fedelm-venv/bin ~/.bashrc || echo 'PATH=$PATH:~/fedelm-venv/bin' >> ~/.bashrc

# fedelm's launcher takes the place of Ray's. It contacts no outside host, and replaces only its own node.
# The token encrypts the nodes' traffic. Both commands also take --ports, and --tls for your own certificates.
head_start_ray_commands:
  - >-
    ~/fedelm-venv/bin/python -m fedelm_sites.engines.ray start
    --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml

# Each worker is a site, named after its host.
worker_start_ray_commands:
  - >-
    ~/fedelm-venv/bin/python -m fedelm_sites.engines.ray start
    --address=$RAY_HEAD_IP:6379 --name=$(hostname -s)
