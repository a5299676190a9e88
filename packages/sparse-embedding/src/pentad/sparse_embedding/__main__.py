from ._checkpoint.summary import main

raise SystemExit(main())
