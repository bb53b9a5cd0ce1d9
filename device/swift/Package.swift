// swift-tools-version:5.9
import PackageDescription

#if os(Linux)
    let core = Target.systemLibrary(name: "rrprotoFFI", path: "include")
    let linking: [LinkerSetting] = [
        .unsafeFlags(["-L", Context.packageDirectory]), .linkedLibrary("rrproto"),
    ]
#else
    let core = Target.binaryTarget(name: "rrprotoFFI", path: "rrprotoFFI.xcframework")
    let linking: [LinkerSetting] = []
#endif

let package = Package(
    name: "RRProto",
    products: [.library(name: "RRProto", targets: ["RRProto"])],
    targets: [core, .target(name: "RRProto", dependencies: ["rrprotoFFI"], linkerSettings: linking)]
)
