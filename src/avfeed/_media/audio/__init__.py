"""Audio files, and the soundtracks of videos."""
