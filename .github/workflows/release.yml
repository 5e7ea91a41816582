# Push a tag such as v1.2.3, equal to the version in pyproject.toml.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions: {}

concurrency: release

jobs:
  ci:
    uses: ./.github/workflows/ci.yml # zizmor: ignore[self-repository] actionlint rejects the `$/` form
    permissions:
      contents: read

  build:
    needs: ci
    runs-on: ubuntu-latest
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: pipx run --python python3 build
      - name: Reject a tag that is not the package's version
        run: test -f "dist/model_eval_gate-${GITHUB_REF_NAME#v}-py3-none-any.whl"
      - uses: actions/upload-artifact@v7
        with:
          name: dist
          path: dist

  image:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: read
      packages: write # to push the image
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Build, test and push the image
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}"
          docker build --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --tag "$image:$GITHUB_REF_NAME" --tag "$image:${GITHUB_REF_NAME%%.*}" .
          docker run --rm --volume "$PWD:/github/workspace" --workdir /github/workspace \
            --env INPUT_WORKING-DIRECTORY=examples/ticket-routing "$image:$GITHUB_REF_NAME"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push --all-tags "$image"

  wheel:
    needs: image
    runs-on: ubuntu-latest
    environment: release
    permissions:
      id-token: write # for trusted publishing
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: dist
          path: dist
      - uses: pypa/gh-action-pypi-publish@release/v1

  major-tag:
    needs: wheel
    runs-on: ubuntu-latest
    permissions:
      contents: write # for the tag and the release
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      # The major tag gets one more commit, in which the action pulls the image instead of building it in every job.
      - name: Move the major tag and publish the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          sed -i "s|^  image: Dockerfile$|  image: docker://ghcr.io/${GITHUB_REPOSITORY,,}:$GITHUB_REF_NAME|" action.yml
          git -c user.name='github-actions[bot]' -c user.email='github-actions[bot]@users.noreply.github.com' \
            commit --message "Run the image of $GITHUB_REF_NAME" action.yml
          gh auth setup-git
          git push --force origin "HEAD:refs/tags/${GITHUB_REF_NAME%%.*}"
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes
