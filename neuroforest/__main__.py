from neuroforest.cli import main

raise SystemExit(main())
