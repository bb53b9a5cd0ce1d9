"""The `rrproto` command. Of its code, only `local.LocalDeployment` is public."""
