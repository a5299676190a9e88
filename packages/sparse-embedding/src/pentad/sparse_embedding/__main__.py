from ._summary import main

raise SystemExit(main())
