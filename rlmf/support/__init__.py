"""What any program needs: errors, whole files, journals and progress."""
