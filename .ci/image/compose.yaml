# Puts the Compose file on local images and on free loopback ports of the host's network.
x-replica: &replica
  image: ${VERIFIERD_TEST_IMAGE:?}
  network_mode: host
  extra_hosts: ["postgres:127.0.0.1"]

services:
  postgres:
    image: ${VERIFIERD_TEST_POSTGRES_IMAGE:?}
    network_mode: host
    command: [postgres, -c, listen_addresses=127.0.0.1]
    environment:
      PGPORT: ${PORT_0:?}

  replica-1:
    <<: *replica
    ports: !reset []
    environment:
      PGPORT: ${PORT_0}
      VERIFIERD_LISTEN: 127.0.0.1:${PORT_1:?}

  replica-2:
    <<: *replica
    ports: !reset []
    environment:
      PGPORT: ${PORT_0}
      VERIFIERD_LISTEN: 127.0.0.1:${PORT_2:?}
