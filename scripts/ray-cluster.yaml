# A Ray cluster on hosts of your own, for `ray up scripts/ray-cluster.yaml`. See docs/deployment.md.
# Edit the addresses and the user. Every host needs ssh, rsync, and fedelm installed in ~/fedelm-venv.
cluster_name: fedelm

provider:
  type: local
  head_ip: 10.0.0.1
  worker_ips: [10.0.0.2, 10.0.0.3, 10.0.0.4]

auth:
  ssh_user: fedelm

# Make the token first: mkdir -p ~/.fedelm && (umask 077; openssl rand -hex 32 > ~/.fedelm/token)
file_mounts:
  ~/.fedelm/token: ~/.fedelm/token

setup_commands:
  - chmod 600 ~/.fedelm/token
  # The workers' output stays on their hosts, and no usage statistics are sent.
  - >-
    printf '%s\n' '. ~/fedelm-venv/bin/activate'
    'export RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH=~/.fedelm/token'
    'export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled'
    > ~/.fedelm/ray.env
  # Ray's own commands, such as `ray down`, look for `ray` in the login shell.
  - grep -qF .fedelm/ray.env ~/.bashrc || echo '. ~/.fedelm/ray.env' >> ~/.bashrc

# Ray's default start commands begin with `ray stop`, which would end every Ray process on the host.
head_start_ray_commands:
  - >-
    . ~/.fedelm/ray.env && ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml
    --num-gpus=0 --resources='{"TPU": 0}' --include-dashboard=false --include-log-monitor=false

# Each worker is a site, named after its host.
worker_start_ray_commands:
  - >-
    . ~/.fedelm/ray.env && ray start --address=$RAY_HEAD_IP:6379 --labels="fedelm/site=$(hostname -s)"
    --num-gpus=0 --resources='{"TPU": 0}' --include-log-monitor=false
