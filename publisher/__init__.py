"""What a backend uses: Publisher and AsyncPublisher."""
