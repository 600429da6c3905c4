"""Keep secrets out of everything that ortwatch shows, stores or sends."""
