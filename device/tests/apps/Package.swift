// swift-tools-version:5.9
import PackageDescription

let library = Target.Dependency.product(name: "RRProto", package: "swift")
let package = Package(
    name: "App",
    dependencies: [.package(path: "../../../build/device/swift")],
    targets: [
        .executableTarget(name: "App", dependencies: [library], path: ".", exclude: ["App.kt", "app.js"])
    ]
)
