"""What every gRPC call needs: TLS, tokens and statuses."""
