"""Review a cohort that `batch` has screened. Layers, top first: controller and preloader, nodes and loader, jobs."""
