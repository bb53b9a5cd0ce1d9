# Laid over compose.yaml: two replicas of each service, three relays, and a PostgreSQL for each party.
# Start it with `make up STACK=replicas`. A service's name resolves to all of its replicas.
x-database: &database
  image: rrproto-postgres:local
  restart: unless-stopped
  healthcheck:
    test: [CMD, pg_isready, --quiet, --host, 127.0.0.1, --username, rrproto]
    interval: 3s
    start_period: 60s

x-replica: &replica
  image: rrproto:local
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped

services:
  analyzer-db:
    <<: *database
    environment:
      POSTGRES_USER: rrproto
      POSTGRES_PASSWORD: ${ANALYZER_PASSWORD:?}
    volumes: ["analyzer-db:/var/lib/postgresql/data"]
    networks: [analyzer-db]

  shuffler-db:
    <<: *database
    environment:
      POSTGRES_USER: rrproto
      POSTGRES_PASSWORD: ${SHUFFLER_PASSWORD:?}
    volumes: ["shuffler-db:/var/lib/postgresql/data"]
    networks: [shuffler-db]

  client-db:
    <<: *database
    environment:
      POSTGRES_USER: rrproto
      POSTGRES_PASSWORD: ${CLIENT_PASSWORD:?}
    volumes: ["client-db:/var/lib/postgresql/data"]
    networks: [client-db]

  client:
    environment:
      RRPROTO_STORE: &store postgresql://rrproto:${CLIENT_PASSWORD:?}@client-db/rrproto
    networks: [client-db]

  # Any of them takes any request, at https://relay:7404 in the network `clients`.
  relay:
    command: [relay, serve, --listen, "0.0.0.0:7404", --certificate, relay.crt, --key, relay.key]
    deploy: {replicas: 3}
    environment:
      RRPROTO_RELAY_TOKEN: ${RRPROTO_RELAY_TOKEN:?}
      RRPROTO_STORE: *store
    depends_on:
      client-db: {condition: service_healthy}
    networks: [client-db]

  analyzer:
    environment: &analyzer-environment
      RRPROTO_DATABASE_URL: postgresql://rrproto:${ANALYZER_PASSWORD:?}@analyzer-db/rrproto
    depends_on: &analyzer-needs
      analyzer-db: {condition: service_healthy}
    networks: [analyzer-db]

  analyzer-2:
    <<: *replica
    command: [analyzer, serve]
    environment: *analyzer-environment
    depends_on: *analyzer-needs
    volumes: ["analyzer:/data"]
    networks:
      analyzer-db:
      delivery: {aliases: [analyzer]}
      readers: {aliases: [analyzer]}

  shuffler:
    environment: &shuffler-environment
      RRPROTO_DATABASE_URL: postgresql://rrproto:${SHUFFLER_PASSWORD:?}@shuffler-db/rrproto
    depends_on: &shuffler-needs
      shuffler-db: {condition: service_healthy}
      analyzer: {condition: service_healthy}
      analyzer-2: {condition: service_healthy}
    networks: [shuffler-db]

  shuffler-2:
    <<: *replica
    command: [shuffler, serve]
    environment: *shuffler-environment
    depends_on: *shuffler-needs
    volumes: ["shuffler:/data"]
    networks:
      shuffler-db:
      delivery:
      clients: {aliases: [shuffler]}

volumes:
  analyzer-db:
  shuffler-db:
  client-db:

networks:
  analyzer-db: {internal: true}
  shuffler-db: {internal: true}
  client-db: {internal: true}
