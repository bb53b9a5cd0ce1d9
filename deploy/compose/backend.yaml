# An example to copy: a backend of your own with the relay beside it, for the stack of `make up`.
services:
  # The other two share its loopback, so either can restart and still find the other. Publish
  # your backend's ports here.
  network:
    image: rrproto:local
    entrypoint: [sleep, infinity]
    init: true
    restart: unless-stopped
    healthcheck: {disable: true}
    networks:
      default: {aliases: [backend]}
      clients:

  relay:
    image: rrproto:local
    command: [relay, serve]
    init: true
    restart: unless-stopped
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    network_mode: service:network
    environment:
      RRPROTO_RELAY_TOKEN: ${RRPROTO_RELAY_TOKEN:?}
      RRPROTO_PROBES_LISTEN: 127.0.0.1:7405
    volumes: ["client:/data:ro", "store:/data-store"]

  # Yours, in place of this stand-in. It calls http://127.0.0.1:7404, and holds no other secret.
  backend:
    image: rrproto:local
    entrypoint: [sleep, infinity]
    init: true
    healthcheck: {disable: true}
    network_mode: service:network
    environment:
      RRPROTO_RELAY_TOKEN: ${RRPROTO_RELAY_TOKEN:?}
    depends_on:
      relay: {condition: service_healthy}

# These are the stack's own.
networks:
  clients:
    external: true
    name: ${STACK_PROJECT:-rrproto}_clients

volumes:
  client:
    external: true
    name: ${STACK_PROJECT:-rrproto}_client
  store:
    external: true
    name: ${STACK_PROJECT:-rrproto}_store
